"""Redis and real workers."""

import subprocess
from contextlib import ExitStack

import dagster as dg
import pytest
from kombu.exceptions import OperationalError

from kms_pipeline.defs.runs import WORKER_TASK
from kms_pipeline.defs.workers import WorkerLauncher
from kms_pipeline_tests.defs.site import ORDERS, deliver_orders, eventually
from kms_pipeline_tests.defs.stack import (
    free_ports,
    graphql,
    held_at,
    holding_up,
    kms_up,
    living,
    service,
    terminate,
)
from kms_pipeline_tests.feed import KMS

Status = dg.DagsterRunStatus
PASSWORD = "hush-hush"


def worker_of(run, site, workers):
    """The run's first event from a worker names its process."""
    events = site.instance.all_logs(run.run_id, of_type=dg.DagsterEventType.RUN_START)
    [worker] = [w for w in workers if events[0].dagster_event.pid in [member.pid for member in w.family()]]
    return worker


def test_two_workers_share_the_topics_one_is_killed_in_the_middle_of_a_load_and_then_kms_up_is(
    feed, site, clean_load, redis_server_path, tmp_path
):
    feed.topic(holding_up(ORDERS), days=3)
    feed.topic(ORDERS.replace("orders_", "others_"), name="other", days=3)
    feed.topic(f"after: [t, other]\n{ORDERS}", name="last", days=3)
    deliver_orders(feed, 1, 2, 3)
    [port] = free_ports(1)
    broker = {"KMS_BROKER_URL": f"redis://:{PASSWORD}@127.0.0.1:{port}/0"}
    redis = [redis_server_path, "--bind", "127.0.0.1", "--port", port, "--requirepass", PASSWORD]

    def worker(name):
        return service([KMS, "worker"], feed.root, tmp_path / f"{name}.log", **broker)

    with ExitStack() as stack:
        stack.enter_context(service(redis, tmp_path, tmp_path / "redis.log"))
        with held_at(feed, 2) as is_held:
            workers = [stack.enter_context(worker("one"))]
            up = stack.enter_context(kms_up(feed, **broker))
            up.until(is_held)

            # The busy worker must leave the next run in the queue, for the first that is free.
            for number in (1, 2, 3):
                feed.deliver("others", number, "id,price", f"{number},10")
            up.until(lambda: any(WORKER_TASK in run.tags for run in site.runs(job_name="other_load")))
            workers.append(stack.enter_context(worker("two")))
            up.until(lambda: site.green("refined/orders", "other") == [1, 2, 3])

            terminate(up.url, site.runs(job_name="t_load")[0])
            up.until(lambda: site.runs(job_name="t_load")[0].status == Status.CANCELED)
            up.until(lambda: len(site.runs(job_name="t_load")) == 2 and is_held())
            doomed = worker_of(site.runs(job_name="t_load")[1], site, workers)
            doomed.kill()
            up.until(lambda: not is_held())
        # A third try would wait a minute.
        feed.execute("UPDATE etl.setbacks SET at = at - interval '1 hour'")
        up.until(lambda: site.green("refined/orders", "last") == [1, 2, 3])
        up.until(lambda: all(run.is_finished for run in site.runs()))

        statuses = [run.status for run in site.runs(job_name="t_load")]
        assert statuses == [Status.CANCELED, Status.FAILURE, Status.SUCCESS]
        info = graphql(up.url, "{ instance { info } }")["info"]
        assert "WorkerLauncher" in info
        events = [site.instance.all_logs(run.run_id) for run in site.runs()]
        assert PASSWORD not in str([info, events, up.output, *(worker.output for worker in workers)])

        assert "DuplicateTaskNameWarning" not in up.output

        family = up.family()
        up.process.kill()
        eventually(lambda: not living(family))

        [survivor] = set(workers) - {doomed}
        survivor.process.terminate()
        assert survivor.process.wait(120) == 0
    assert feed.value("SELECT count(*) FROM etl.run_log WHERE status = 'killed'") == 1
    assert feed.state() == clean_load()


def test_the_certificate_of_a_rediss_broker_is_checked(redis_server_path, tmp_path, monkeypatch):
    def connect(host, query=""):
        monkeypatch.setenv("KMS_BROKER_URL", f"rediss://{host}:{port}/0{query}")
        with WorkerLauncher().celery.connection() as connection:
            connection.ensure_connection(max_retries=0)

    [port], certificate = free_ports(1), tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=broker"
    subprocess.run([*make.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    tls = f"--port 0 --tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem --tls-auth-clients no"
    with service(
        [redis_server_path, "--bind", "127.0.0.1", *tls.split()], tmp_path, tmp_path / "log"
    ) as redis:
        redis.until(lambda: "Ready to accept" in redis.output)
        connect("127.0.0.1", f"?ssl_ca_certs={certificate}")
        with pytest.raises(OperationalError, match=r"self.signed certificate"):
            connect("127.0.0.1")
        with pytest.raises(OperationalError, match="Hostname mismatch"):
            connect("localhost", f"?ssl_ca_certs={certificate}")


def test_a_worker_needs_a_broker(feed):
    assert "KMS_BROKER_URL" in feed.kms("worker", status=2).stderr
