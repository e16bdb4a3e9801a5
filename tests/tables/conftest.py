from tests.audit.conftest import honest, hostile  # noqa: F401
