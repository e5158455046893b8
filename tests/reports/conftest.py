from tests.group.conftest import synthetic, template_result

__all__ = ["synthetic", "template_result"]
