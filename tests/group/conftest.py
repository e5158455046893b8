import pytest

from brainseg_bids.reports import write_participant_report
from tests.studies import SyntheticStudy, add_anatomy, extract_format_1_study


@pytest.fixture(scope="session")
def template_result(tmp_path_factory):
    """A stored result with structures, lesions and figures."""
    output = extract_format_1_study(tmp_path_factory.mktemp("template"))
    add_anatomy(files := output.get_scan_files("sub-01"))
    write_participant_report(output, "01")
    return files


@pytest.fixture
def synthetic(template_result, tmp_path):
    return SyntheticStudy(tmp_path, template_result)
