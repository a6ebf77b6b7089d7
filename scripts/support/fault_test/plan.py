"""Which faults come when. The seed alone decides it."""

import random
from collections.abc import Iterator
from dataclasses import dataclass, replace

# Seconds. A silent node is expelled after 4 s, and its successors serve 2.5 s later.
BRIEF = (0.3, 2.0)
LONG = (8.0, 10.0)
# Followers elect another leader once theirs has been silent for 10 s.
PAST_SYNC_LIMIT = (11.0, 14.0)
MOST_SKEW = 600
RESHAPES = ["split", "merge", "move"]
# A node's links. Others reach it through "clients", whether they are clients or nodes.
LINKS = ("zookeeper", "storage", "clients")


@dataclass(frozen=True)
class Fault:
    kind: str
    action: str
    # Nodes are "master", "server 1" and "server 2" as of the episode's start. A service is
    # its name for all of it, or its name and a part, as in "ZooKeeper's leader".
    target: str
    links: tuple[str, ...] = ()
    # What a partition does to traffic, or the kind of reshaping.
    manner: str = ""
    skew: int = 0
    start: float = 0
    seconds: float = 0

    @property
    def whole(self) -> str:
        """The node or service that the target is, or is a part of."""
        return self.target.partition("'s ")[0]


def _deck(rng: random.Random, is_hdfs: bool) -> list[Fault]:
    """One fault of each kind, and more of the quick ones."""

    def server() -> str:
        return rng.choice(["server 1", "server 2"])

    def node() -> str:
        return rng.choice(["master", "server 1", "server 2"])

    def brief() -> float:
        return rng.uniform(*BRIEF)

    def long() -> float:
        return rng.uniform(*LONG)

    def past_sync_limit() -> float:
        return rng.uniform(*PAST_SYNC_LIMIT)

    def either() -> float:
        return long() if rng.random() < 0.5 else brief()

    def partition(name: str, links: tuple[str, ...], seconds: float) -> Fault:
        manner = rng.choice(["refuse", "black_hole", "hold", "hold"])
        return Fault(f"cut off from {name}", "partition", node(), links, manner, seconds=seconds)

    deck = [
        partition("ZooKeeper", ("zookeeper",), long()),
        partition("ZooKeeper, briefly", ("zookeeper",), brief()),
        partition("storage", ("storage",), either()),
        # It cannot learn of its successor from either, so only its lease stops its reads.
        partition("ZooKeeper and storage", ("zookeeper", "storage"), long()),
        partition("peers and clients", ("clients",), either()),
        partition("everything", LINKS, long()),
    ]
    for name, target in (("server", server), ("master", lambda: "master")):
        deck += [
            Fault(f"SIGKILL {name}", "kill", target(), seconds=either()),
            Fault(f"SIGTERM {name}", "terminate", target(), seconds=brief()),
            Fault(f"SIGSTOP {name}, briefly", "freeze", target(), seconds=brief()),
            Fault(f"SIGSTOP {name}", "freeze", target(), seconds=long()),
        ]
    for service in ("ZooKeeper", "storage"):
        deck += [
            Fault(f"SIGKILL {service}", "kill", service, seconds=brief()),
            Fault(f"SIGSTOP {service}", "freeze", service, seconds=either()),
        ]
    leader, follower = "ZooKeeper's leader", "ZooKeeper's follower"
    deck += [
        Fault(f"SIGKILL {leader}", "kill", leader, seconds=either()),
        Fault(f"SIGSTOP {leader}", "freeze", leader, seconds=either()),
        Fault(f"SIGSTOP {leader}, until replaced", "freeze", leader, seconds=past_sync_limit()),
        Fault(f"SIGSTOP {follower}", "freeze", follower, seconds=long()),
    ]
    for part in ("data node", "data node", "name node") if is_hdfs else ():
        deck += [
            Fault(f"SIGKILL {part}", "kill", f"storage's {part}", seconds=either()),
            Fault(f"SIGSTOP {part}", "freeze", f"storage's {part}", seconds=long()),
        ]
    for manner in RESHAPES:
        deck += [
            Fault(manner, "reshape", "", manner=manner),
            Fault(f"SIGKILL master in a {manner}", "kill", "master", (), manner, seconds=brief()),
        ]
    skews = (rng.randint(-MOST_SKEW, MOST_SKEW) for _ in range(2))
    deck += [Fault("clock skew", "skew", node(), skew=skew) for skew in skews]
    rng.shuffle(deck)
    return deck


def episodes(seed: int, count: int, is_hdfs: bool) -> Iterator[list[Fault]]:
    """Faults that overlap, each on another target. The cluster recovers between episodes."""
    rng = random.Random(seed)
    deck: list[Fault] = []
    while count > 0:
        episode: list[Fault] = []
        for _ in range(min(count, rng.choice([1, 2, 2, 3, 3]))):
            deck = deck or _deck(rng, is_hdfs)
            taken = {it.whole for it in episode if it.target}
            if fault := next((it for it in deck if it.whole not in taken), None):
                deck.remove(fault)
                # Some at nearly the same moment, and others while a takeover is under way.
                latest = rng.choice([0.2, max(0.2, episode[0].seconds)]) if episode else 0
                episode.append(replace(fault, start=rng.uniform(0, latest)))
        count -= len(episode)
        yield episode
