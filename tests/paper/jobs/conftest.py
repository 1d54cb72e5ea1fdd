import pytest

from cluster import local_cluster


@pytest.fixture(scope="package")
def _hidden_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("client")


@pytest.fixture(scope="package")
def _shared_cluster(_hidden_folder):
    with local_cluster(workers=0, hidden=[_hidden_folder]) as cluster:
        yield cluster


@pytest.fixture
def cluster(_shared_cluster):
    """A cluster of two workers. A test must leave no task and no data on it."""
    cluster = _shared_cluster
    for pid in cluster.pids[2:]:
        cluster.kill(pid)
    while len(cluster.pids) < 2:
        cluster.add_worker()
    cluster.wait_until_clean()
    yield cluster
    cluster.wait_until_clean()


@pytest.fixture
def client_disk(_hidden_folder, request):
    """A folder that the cluster cannot read."""
    folder = _hidden_folder / request.node.name
    folder.mkdir()
    return folder
