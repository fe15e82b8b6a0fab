"""Runs the Apache Kafka broker that `make .tools/kafka/installed` fetches, and replicas that read it."""

import contextlib
import importlib.util
import itertools
import os
import subprocess

import pytest

from support.go_collector import TOOLS
from support.ports import held_port
from support.waiting import eventually

_JARS = TOOLS / "kafka/lib"
_JAVA = (
    *("java", "-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"),
    *("-Dlog4j2.disableJmx=true", "-classpath", f"{_JARS}/*"),
)
_IS_INSTALLED = (TOOLS / "kafka/installed").exists() and importlib.util.find_spec("confluent_kafka")

needs_kafka = pytest.mark.skipif(
    not (_IS_INSTALLED or os.environ.get("REQUIRE_TOOLS")),
    reason="needs Apache Kafka and confluent-kafka: run `make test-cluster`",
)

PASSWORD = "open-sesame-7"
_PROPERTIES = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller}
controller.listener.names=CONTROLLER
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT
listeners=PLAINTEXT://127.0.0.1:{plain},SASL_PLAINTEXT://127.0.0.1:{sasl},CONTROLLER://127.0.0.1:{controller}
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_bridge="{password}";
log.dirs={data}
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
auto.create.topics.enable=false
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.cleaner.dedupe.buffer.size=4194304
"""


class Broker:
    """One KRaft node on loopback. Its ports and data outlast a restart."""

    def __init__(self, directory):
        self._directory = directory
        self._held = contextlib.ExitStack()
        plain, sasl, controller = (self._held.enter_context(held_port()) for _ in range(3))
        self.address, self.sasl_address = f"127.0.0.1:{plain}", f"127.0.0.1:{sasl}"
        self._properties = directory / "server.properties"
        self._properties.write_text(
            _PROPERTIES.format(
                plain=plain, sasl=sasl, controller=controller, password=PASSWORD, data=directory / "data"
            )
        )
        self._numbers = itertools.count()
        self._process = None

    def __enter__(self):
        formatting = "format", "--cluster-id", "b3RlbC1icmlkZ2UtdGVzdA", "--config", self._properties
        subprocess.run([*_JAVA, "kafka.tools.StorageTool", *formatting], check=True, cwd=self._directory)
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with self._held:
            self._process.kill()
            self._process.wait()

    def start(self):
        log = self._directory / "broker.log"
        with log.open("ab") as file:
            command = [*_JAVA, "kafka.Kafka", self._properties]
            self._process = subprocess.Popen(command, cwd=self._directory, stdout=file, stderr=file)

        def answers():
            assert self._process.poll() is None, log.read_text()
            with contextlib.suppress(_library().KafkaException):
                return self._admin().list_topics(timeout=1).brokers

        eventually(answers, 120)

    def stop(self):
        self._process.terminate()
        self._process.wait(60)

    def topics(self, spans=6, logs=6):
        """A new pair with so many partitions, and a group to read them."""
        topics = Topics(self, f"test-{next(self._numbers)}")
        for name, partitions in ((topics.spans, spans), (topics.logs, logs)):
            if partitions:
                self.create(name, partitions)
        return topics

    def create(self, name, partitions, config=None):
        admin = self._admin()
        topic = _library().admin.NewTopic(name, partitions, 1, config=config or {})
        admin.create_topics([topic])[name].result(60)

    def delete_before(self, topic, offset):
        """What retention does to partition 0."""
        admin = self._admin()
        for answer in admin.delete_records([_library().TopicPartition(topic, 0, offset)]).values():
            answer.result(60)

    def deny(self, kind, prefix):
        """Closes groups or topics to everyone."""
        admin, rule = self._admin(), (kind, prefix, "PREFIXED", "User:*", "*", "ALL", "DENY")
        for answer in admin.create_acls([_library().admin.AclBinding(*rule)]).values():
            answer.result(60)

    def client_options(self):
        return {"bootstrap.servers": self.address, "enable.metrics.push": False, "log_level": 0}

    def _admin(self):
        return _library().admin.AdminClient(self.client_options())


class Topics:
    def __init__(self, broker, group):
        self.broker, self.group = broker, group
        self.spans, self.logs = f"{group}-spans", f"{group}-logs"

    def flags(self, session_seconds=30):
        return (
            *("--kafka", self.broker.address, "--kafka-group", self.group),
            *("--kafka-spans-topic", self.spans, "--kafka-logs-topic", self.logs),
            *("--kafka-options", f"session.timeout.ms={session_seconds * 1000}"),
            *("--kafka-options", "heartbeat.interval.ms=300"),
        )

    def produce(self, *messages):
        """Each is a topic, a key, a value, and perhaps more of `Producer.produce`'s arguments by name."""
        producer, errors = _library().Producer(self.broker.client_options()), []
        for topic, key, value, *more in messages:
            options = {"partition": 0} | dict(*more)
            producer.produce(topic, value, key, on_delivery=lambda error, _: errors.append(error), **options)
        assert producer.flush(60) == 0 and not any(errors), errors

    def transact(self, *transactions):
        """Each is a key and a value for the spans topic, and whether its transaction is committed."""
        producer = _library().Producer(self.broker.client_options() | {"transactional.id": self.group})
        producer.init_transactions(60)
        for key, value, is_committed in transactions:
            producer.begin_transaction()
            producer.produce(self.spans, value, key, partition=0)
            assert producer.flush(60) == 0
            (producer.commit_transaction if is_committed else producer.abort_transaction)(60)

    def unread(self):
        """How many messages lie beyond the group's committed offsets."""
        library = _library()
        options = self.broker.client_options() | {"group.id": self.group, "enable.auto.commit": False}
        with contextlib.closing(library.Consumer(options)) as consumer:
            partitions = [
                library.TopicPartition(topic, number)
                for topic in (self.spans, self.logs)
                for number in consumer.list_topics(topic, 30).topics[topic].partitions
            ]
            committed = consumer.committed(partitions, 30)
            return sum(consumer.get_watermark_offsets(p, 30)[1] - max(0, p.offset) for p in committed)


def _library():
    import confluent_kafka.admin

    return confluent_kafka
