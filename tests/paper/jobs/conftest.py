import pytest

from cluster import local_cluster


@pytest.fixture(scope="package")
def _shared_cluster(tmp_path_factory):
    hidden = tmp_path_factory.mktemp("client")
    with local_cluster(workers=0, hidden=[hidden]) as cluster:
        yield cluster, hidden


@pytest.fixture
def cluster(_shared_cluster):
    """Two workers of two threads each. A test must leave nothing on them."""
    cluster, _ = _shared_cluster
    for pid in cluster.pids[2:]:
        cluster.kill(pid)
    cluster.add_workers(2 - len(cluster.pids), threads=2)
    cluster.wait_until_clean()
    yield cluster
    cluster.wait_until_clean()


@pytest.fixture
def client_disk(_shared_cluster, request):
    """A folder that the cluster cannot read."""
    folder = _shared_cluster[1] / request.node.name
    folder.mkdir()
    return folder
