from tests.qc.conftest import synthetic, template_result

__all__ = ["synthetic", "template_result"]
