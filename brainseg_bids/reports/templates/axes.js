// The axes of every chart. Sizes are in pixels.
const CHART_WIDTH = 420;
const MARGIN = { left: 62, right: 14, top: 8, bottom: 40 };
const TICK_COUNT = 5;

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// Maps the range of `values` to the pixels from `start` to `end`, with ticks at round numbers
function createScale(values, start, end) {
  const { 0: minimum, [values.length - 1]: maximum } = Float64Array.from(values).sort();
  const padding = 0.05 * (maximum - minimum || Math.abs(maximum) || 1);
  const [low, high] = [minimum - padding, maximum + padding];
  const minStep = (high - low) / (TICK_COUNT + 1);
  const step = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(minStep))).find((size) => size >= minStep);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= high; n++) ticks.push(Number((n * step).toPrecision(10)));
  return { ticks, toPixels: (value) => start + ((value - low) / (high - low)) * (end - start) };
}

// Returns the SVG element and its scales. Without `yTitle` the chart is a strip with no y axis
function createAxes(xValues, yValues, xTitle, yTitle) {
  const height = yTitle ? 250 : 120;
  const [left, right] = [yTitle ? MARGIN.left : MARGIN.right, CHART_WIDTH - MARGIN.right];
  const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
  const [xScale, yScale] = [createScale(xValues, left, right), createScale(yValues, bottom, top)];
  const svg = createSvgElement("svg", { class: "chart", viewBox: `0 0 ${CHART_WIDTH} ${height}`, "aria-label": `${yTitle ?? "Scans"} by ${xTitle}` });
  const draw = (...parameters) => svg.append(createSvgElement(...parameters));
  for (const tick of xScale.ticks) {
    const x = xScale.toPixels(tick);
    draw("path", { class: "grid", d: `M${x} ${top}V${bottom}` });
    draw("text", { class: "tick x", x, y: bottom + 15 }, tick);
  }
  draw("text", { x: (left + right) / 2, y: height - 6 }, xTitle);
  draw("rect", { class: "frame", x: left, y: top, width: right - left, height: bottom - top });
  if (yTitle) {
    for (const tick of yScale.ticks) {
      const y = yScale.toPixels(tick);
      draw("path", { class: "grid", d: `M${left} ${y}H${right}` });
      draw("text", { class: "tick y", x: left - 6, y }, tick);
    }
    draw("text", { transform: `translate(11 ${(top + bottom) / 2}) rotate(-90)` }, yTitle);
  }
  return { svg, draw, xScale, yScale, top, bottom };
}
