"""The publications that the methods text can cite."""

from typing import NamedTuple


class Reference(NamedTuple):
    """A publication. ``authors`` are "Family, Given"; ``fields`` are further BibTeX fields."""

    authors: tuple[str, ...]
    year: int
    title: str
    entry_type: str
    fields: dict[str, str]

    @property
    def short_form(self) -> str:
        names = [author.partition(",")[0] for author in self.authors]
        authors = " and ".join(names) if len(names) < 3 else f"{names[0]} et al."
        return f"{authors}, {self.year}"

    @property
    def full_form(self) -> str:
        prefixes = {"doi": "doi:", "pages": "pp. ", "volume": "vol. "}
        source = ", ".join(prefixes.get(key, "") + value for key, value in self.fields.items())
        authors = "; ".join(self.authors).replace("; others", " et al.")
        return f"{authors} ({self.year}). {self.title}. {source}"

    def format_bibtex(self, key: str) -> str:
        """Return the BibTeX entry, under the citation key ``key``."""
        # The second pair of braces keeps the title's capitals
        required = {
            "author": " and ".join(self.authors),
            "title": f"{{{self.title}}}",
            "year": self.year,
        }
        lines = [f"  {name} = {{{value}}},\n" for name, value in (required | self.fields).items()]
        return f"@{self.entry_type}{{{key},\n{''.join(lines)}}}\n"


def define_reference(
    authors: str, year: int, title: str, entry_type: str = "article", **fields: str
) -> Reference:
    """Define a publication whose ``authors`` are separated by semicolons."""
    return Reference(tuple(authors.split("; ")), year, title, entry_type, fields)


REFERENCES = {
    "zhu2024": define_reference(
        "Zhu, G.; Liao, S.; Zhan, T.; Chen, Y.", 2024,
        "An improved fuzzy c-means method based on multivariate skew-normal distribution for "
        "brain MR image segmentation",
        "misc", url="https://koreascience.kr/article/JAKO202427443311907.page",
    ),
    "maji2015": define_reference(
        "Maji, P.; Roy, S.", 2015,
        "Rough-fuzzy clustering and unsupervised feature selection for wavelet based MR image "
        "segmentation",
        journal="PLoS ONE", volume="10", pages="e0123677", doi="10.1371/journal.pone.0123677",
    ),
    "ronneberger2015": define_reference(
        "Ronneberger, O.; Fischer, P.; Brox, T.", 2015,
        "U-Net: convolutional networks for biomedical image segmentation",
        "inproceedings", booktitle="MICCAI 2015, Part III", pages="234-241",
    ),
    "fischl2002": define_reference(
        "Fischl, B.; Salat, D. H.; Busa, E.; others", 2002,
        "Whole brain segmentation: automated labeling of neuroanatomical structures in the "
        "human brain",
        journal="Neuron", volume="33", pages="341-355",
    ),
    "bezdek1981": define_reference(
        "Bezdek, J. C.", 1981, "Pattern recognition with fuzzy objective function algorithms",
        "book", publisher="Plenum",
    ),
    "maji2007": define_reference(
        "Maji, P.; Pal, S. K.", 2007,
        "Rough set based generalized fuzzy c-means algorithm and quantitative indices",
        journal="IEEE Transactions on Systems, Man, and Cybernetics, Part B", volume="37",
        pages="1529-1540", doi="10.1109/TSMCB.2007.906578",
    ),
    "gharieb2014": define_reference(
        "Gharieb, R. R.; Gendy, G.", 2014,
        "Fuzzy c-means with a local membership KL distance for medical image segmentation",
        "inproceedings", booktitle="Cairo International Biomedical Engineering Conference",
        pages="47-50",
    ),
    "krinidis2010": define_reference(
        "Krinidis, S.; Chatzis, V.", 2010,
        "A robust fuzzy local information c-means clustering algorithm",
        journal="IEEE Transactions on Image Processing", volume="19", pages="1328-1337",
        doi="10.1109/TIP.2010.2040763",
    ),
    "li2014": define_reference(
        "Li, C.; Gore, J. C.; Davatzikos, C.", 2014,
        "Multiplicative intrinsic component optimization (MICO) for MRI bias field estimation "
        "and tissue segmentation",
        journal="Magnetic Resonance Imaging", volume="32", pages="913-923",
        doi="10.1016/j.mri.2014.03.010",
    ),
}  # fmt: skip
