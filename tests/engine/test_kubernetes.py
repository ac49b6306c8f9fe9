"""The shipped manifests on a real API server, controller manager and Dask operator.

No container is run. A stand-in for the kubelet starts each pod's command as a local process.
What a user does is done with the token of the shipped service account.
"""

import json
import re
import secrets
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.support import REPOSITORY
from tests.support.gates import closed_gate, kept_results
from tests.support.generated import run
from tests.support.manual import blocks_needing, write_store
from tests.support.processes import PATIENCE, own_host, wait_until

pytestmark = pytest.mark.service

MANIFESTS = REPOSITORY / "deploy/kubernetes"
SET_UP, APPLY_THE_JOB, RESUME_THE_JOB, START_FROM_PYTHON = blocks_needing("kubernetes")
WORKERS = 2  # in the manifest of the job, and in the manual's call
WAITING_CLIENT = """
import sys
import sigemd_dask as sd

with sd.cluster("kubernetes", workers=1, custom_cluster_spec="daskcluster.yaml", timeout=sys.argv[1]):
    pass
"""


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    write_store(folder)
    with own_host(folder) as host:
        start_api_server(host)
        controllers = "--controllers=deployment,replicaset,garbagecollector,serviceaccount"
        kubeconfig = f"--kubeconfig={host.environment['KUBECONFIG']}"
        host.start(
            "controllers", "kube-controller-manager", kubeconfig, controllers, "--leader-elect=false", "--secure-port=0"
        )
        # The namespace is made in the background, and then its account.
        wait_until(lambda: listed(host, "serviceaccounts"), explain=lambda: host.log("controllers"))
        host.run("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
        operator = (
            "-m",
            "kopf",
            "run",
            "-m",
            "dask_kubernetes.operator.controller",
            "--all-namespaces",
            "--standalone",
        )
        host.start("operator", sys.executable, *operator)
        host.run(*SET_UP.command(sys.executable))
        yield host


def as_account(host, account="sigemd"):
    """The start of a command that has only a service account's rights."""
    kubeconfig = yaml.safe_load((host.folder / "kubeconfig").read_text())
    kubeconfig["users"][0]["user"]["token"] = host.run("kubectl", "create", "token", account).stdout.strip()
    (host.folder / f"{account}.kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    return "env", f"KUBECONFIG={host.folder / account}.kubeconfig"


def start_api_server(host):
    folder, token = host.folder, secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    host.run("openssl", "genrsa", "-out", "accounts.key", "2048")
    host.start("etcd", "etcd", "--data-dir=etcd", "--unsafe-no-fsync")
    host.start(
        "api",
        "kube-apiserver",
        "--authorization-mode=RBAC",
        *("--etcd-servers=http://127.0.0.1:2379", "--cert-dir=certificates", "--token-auth-file=tokens.csv"),
        *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
        *("--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"),
        *("--service-account-issuer=https://127.0.0.1", "--service-cluster-ip-range=127.1.0.0/24"),
    )
    server = {"server": "https://127.0.0.1:6443", "certificate-authority": str(folder / "certificates/apiserver.crt")}
    kubeconfig = {
        **{"apiVersion": "v1", "kind": "Config", "current-context": "test"},
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "default"}}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))
    host.environment["KUBECONFIG"] = str(folder / "kubeconfig")
    wait_until(
        lambda: host.run("kubectl", "get", "--raw=/readyz", check=False).stdout == "ok", explain=lambda: host.log("api")
    )
    package = Path(find_spec("dask_kubernetes").origin).parent
    host.run("kubectl", "create", "-f", package / "operator/deployment/helm/dask-kubernetes-operator/crds")
    # `kubectl wait` fails at once for a definition that has no conditions yet.
    established = ("kubectl", "wait", "--for=condition=Established", "customresourcedefinitions", "--all")
    wait_until(lambda: host.run(*established, check=False).returncode == 0, explain=lambda: host.log("api"))


def listed(host, kinds):
    return json.loads(host.run("kubectl", "get", kinds, "--output=json").stdout)["items"]


def set_status(host, item, status):
    patch = ("--subresource=status", "--type=merge", "--patch", json.dumps({"status": status}))
    host.run("kubectl", "patch", item["kind"], item["metadata"]["name"], *patch, check=False)


def component_of(item):
    return item["metadata"].get("labels", {}).get("dask.org/component")


class Kubelet:
    """Runs pods as processes, with the volume at the host's folder and every service on loopback."""

    def __init__(self, host):
        self.host, self.pods, self.processes = host, {}, {}

    def step(self):
        present = {item["metadata"]["name"]: item for item in listed(self.host, "pods,services")}
        # Otherwise a quick run could end before its last worker's pod is made.
        all_workers_exist = sum(component_of(item) == "worker" for item in present.values()) >= WORKERS
        for name, item in present.items():
            if item["kind"] == "Service":
                if item["spec"]["type"] == "LoadBalancer" and not item["status"]["loadBalancer"]:
                    set_status(self.host, item, {"loadBalancer": {"ingress": [{"hostname": "localhost"}]}})
            elif name not in self.pods:
                if all_workers_exist or component_of(item) != "worker":
                    self.start(item)
            elif (code := self.processes[name].poll()) is not None and item["status"]["phase"] == "Running":
                set_status(self.host, item, {"phase": "Failed" if code else "Succeeded"})
        for name in self.processes.keys() - present.keys():
            self.processes[name].terminate()

    def start(self, pod):
        name, (container,) = pod["metadata"]["name"], pod["spec"]["containers"]
        variables = {each["name"]: each["value"] for each in container["env"]}
        variables = {key: re.sub(r"[\w.-]+\.svc\.cluster\.local", "127.0.0.1", text) for key, text in variables.items()}
        command = [re.sub(r"\$\((\w+)\)", lambda found: variables[found[1]], word) for word in container["args"]]
        for mount in container.get("volumeMounts", []):
            command = [word.replace(f"{mount['mountPath']}/", f"{self.host.folder}/") for word in command]
        self.pods[name], self.processes[name] = pod, self.host.start(name, *command, **variables)
        conditions = [{"type": kind, "status": "True"} for kind in ("Ready", "ContainersReady")]
        set_status(self.host, pod, {"phase": "Running", "conditions": conditions})

    def run_until(self, condition):
        logs = ["operator", "client"]
        wait_until(
            lambda: self.step() or condition(),
            explain=lambda: [self.host.log(name)[-2000:] for name in [*logs, *self.pods]],
        )

    def run_until_all_is_gone(self):
        self.run_until(lambda: all(process.poll() is not None for process in self.processes.values()))
        self.run_until(lambda: not listed(self.host, "daskclusters"))


def assert_local_table(host, name):
    expected = run(host.folder / "atlas.zarr", "condition").table
    pd.testing.assert_frame_equal(pd.read_parquet(host.folder / name), expected, check_exact=True)


@pytest.mark.parametrize("name", ["daskcluster.yaml", "daskjob.yaml"])
def test_the_api_server_accepts_a_manifest_and_not_a_misspelt_one(kubernetes, name):
    apply, text = (
        ("kubectl", "apply", "--validate=strict", "--dry-run=server", "-f", "-"),
        (MANIFESTS / name).read_text(),
    )
    kubernetes.run(*apply, text=text)
    assert "unknown field" in kubernetes.run(*apply, text=text.replace("replicas", "replica"), check=False).stderr


def start_job(host, block):
    """Returns the kubelet that runs it."""
    host.run(*as_account(host), *block.command(sys.executable))
    return Kubelet(host)


def finish_job(kubelet):
    """Returns how it ended."""

    def ending():
        status = listed(kubelet.host, "daskjobs")[0].get("status", {}).get("jobStatus")
        return status if status in ("Successful", "Failed") else None

    kubelet.run_until(ending)
    kubelet.run_until_all_is_gone()
    return ending()


def test_a_failed_job_resumes_and_gives_the_local_table_from_pods_that_the_policy_covers(kubernetes):
    kubernetes.run("kubectl", "apply", "--validate=strict", "--dry-run=server", "-f", MANIFESTS / "networkpolicy.yaml")
    # The first attempt fails at its last step, as its output's name is taken once the work has begun.
    checkpoint, output = kubernetes.folder / "checkpoint", kubernetes.folder / "result.parquet"
    with closed_gate(kubernetes) as gate:
        kubelet = start_job(kubernetes, APPLY_THE_JOB)
        kubelet.run_until(gate.is_reached)
        output.touch()
    assert finish_job(kubelet) == "Failed"
    output.unlink()
    kept = kept_results(checkpoint)

    kubelet = start_job(kubernetes, RESUME_THE_JOB)
    assert finish_job(kubelet) == "Successful", kubernetes.log("sigemd-job-runner")
    assert len(kept) > 1 and kept.items() <= kept_results(checkpoint).items()
    assert_local_table(kubernetes, "result.parquet")

    (policy,) = listed(kubernetes, "networkpolicies")
    assert sorted(map(component_of, kubelet.pods.values())) == ["job-runner", "scheduler", "worker", "worker"]
    labels = [pod["metadata"]["labels"] for pod in kubelet.pods.values()]
    assert all(policy["spec"]["podSelector"]["matchLabels"].items() <= each.items() for each in labels)
    kubernetes.run("kubectl", "delete", "-f", MANIFESTS / "daskjob.yaml")


def test_a_cluster_started_from_python_gives_the_local_table_and_is_removed(kubernetes):
    # Without a kubelet no port can be forwarded, so the client comes in by a load balancer's address.
    manifest = (MANIFESTS / "daskcluster.yaml").read_text().replace("ClusterIP", "LoadBalancer")
    (kubernetes.folder / "deploy/kubernetes/daskcluster.yaml").write_text(manifest)
    kubelet = Kubelet(kubernetes)
    client = kubernetes.start("client", *as_account(kubernetes), *START_FROM_PYTHON.command(sys.executable))
    kubelet.run_until(lambda: client.poll() is not None)
    assert client.returncode == 0, kubernetes.log("client")
    assert_local_table(kubernetes, *START_FROM_PYTHON.outputs)
    assert len(kubelet.pods) == 3
    kubelet.run_until_all_is_gone()


def test_a_scheduler_that_stays_pending_meets_the_time_out(kubernetes):
    shutil.copy(MANIFESTS / "daskcluster.yaml", kubernetes.folder)
    client = kubernetes.run(*as_account(kubernetes), sys.executable, "-c", WAITING_CLIENT, 5, check=False)
    assert "did not start in time" in client.stderr
    assert not listed(kubernetes, "daskclusters")


def test_an_account_without_the_role_is_told_of_it(kubernetes):
    shutil.copy(MANIFESTS / "daskcluster.yaml", kubernetes.folder)
    command = (sys.executable, "-c", WAITING_CLIENT, PATIENCE)
    client = kubernetes.run(*as_account(kubernetes, "default"), *command, check=False)
    assert re.search(r"InputError: .*forbidden.*serviceaccount\.yaml", client.stderr), client.stderr
    assert kubernetes.run(*as_account(kubernetes), "kubectl", "get", "secrets", check=False).returncode
