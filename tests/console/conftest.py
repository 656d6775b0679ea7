import pytest


@pytest.fixture
def patient_pages(monkeypatch):
    """For a test of the parts that a page leaves out when the store is slow."""
    for module in ("listing", "pages.review_routes", "pages.run_routes"):
        monkeypatch.setattr(f"stepwell.console.{module}.STORE_SECONDS", 60)
