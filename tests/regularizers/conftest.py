from tests.modules.conftest import seeded_and_quiet

__all__ = ["seeded_and_quiet"]
