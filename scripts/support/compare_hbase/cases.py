"""The seeded shell scripts that both databases run."""

import struct
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random

from support.compare_hbase.filters import Grower, Tree, Vocabulary, ruby


@dataclass
class Case:
    """Commands whose answers are compared as one. The rest says what a read asks for."""

    commands: list[str]
    tree: Tree | None = None
    options: dict[str, str] = field(default_factory=dict)
    # The row of docs/hbase-compatibility.md that this case is written to show.
    shows: str | None = None


@dataclass
class Script:
    """Its tables are its own, so scripts can share a server. The first case sets them up."""

    name: str
    cases: list[Case]
    words: Vocabulary | None = None
    is_split: bool = False

    def commands(self) -> list[str]:
        return [command for case in self.cases for command in case.commands]


def pack(scale: int, digits: int) -> str:
    return struct.pack(">ii", scale, digits).decode("latin-1")


SMALL = Vocabulary(
    rows=["a1", "a2", "b1", "b2", "c1"],
    families=["f", "g"],
    qualifiers=["a", "ab", "b"],
    values=["ant", "bee", "Bat", "cub"],
    timestamps=[1, 2, 3],
)
TEXT = Vocabulary(
    rows=["a", "a1", "a2", "ab1", "b", "b1", "b22", "c1", "c2", "x"],
    families=["f", "g", "h"],
    qualifiers=["", "a", "ab", "b", "b1", "c"],
    values=["", "a", "ab", "Ab", "b", "b1", "10", "9", "it's", "x (y)"],
    timestamps=[1, 2, 3, 4, 5],
)
BINARY = Vocabulary(
    rows=["\0\0", "\0\xff", "a\0", "a\x7f", "a\x80", "a\xff", "b\0", "\xff\0", "\xff\xff"],
    families=["f", "g"],
    qualifiers=["\0", "a", "a\0", "a\xff", "\xff"],
    values=["", "\0", "a\nb", "a\xff", "\x80", "\xc3\xa9", "\xff\xff", "b"],
    timestamps=[0, 1, 2, 1000],
)
NUMBERS = Vocabulary(
    rows=["a1", "a2", "b1", "b2", "c1"],
    families=["f", "g"],
    qualifiers=["m", "n"],
    values=[pack(0, 0), pack(0, 5), pack(0, 100), pack(1, 5), pack(2, 125), pack(-1, -2)],
    timestamps=[1, 2, 3],
    is_numeric=True,
)


def fill(random: Random, table: str, words: Vocabulary, splits: list[str]) -> Case:
    """Half is flushed. No column gets more versions than it keeps, since HBase evicts lazily."""
    kept = dict(zip(words.families, [3, 2, 1], strict=False))
    schema = [f"{{NAME => '{family}', VERSIONS => {count}}}" for family, count in kept.items()]
    if splits:
        schema.append(f"SPLITS => [{', '.join(map(ruby, splits))}]")
    puts = [
        f"put '{table}', {ruby(row)}, {ruby(f'{family}:{qualifier}')}, "
        f"{ruby(random.choice(words.values))}, {timestamp}"
        for row in words.rows
        for family, count in kept.items()
        for qualifier in words.qualifiers
        if random.random() < 0.45
        for timestamp in random.sample(words.timestamps, min(count, random.choice([1, 1, 2, 3])))
    ]
    older = [put for put in puts if random.random() < 0.5]
    newer = [put for put in puts if put not in older]
    return Case([f"create '{table}', {', '.join(schema)}", *older, f"flush '{table}'", *newer])


def read_options(random: Random, words: Vocabulary, verb: str) -> dict[str, str]:
    options = {}
    if random.random() < 0.25:
        names = [f"{family}:{it}" for family in words.families for it in words.qualifiers]
        # In HBase the later of a family and one of its columns replaces the other.
        whole = random.sample(words.families, random.choice([0, 0, 1]))
        columns = [
            it
            for it in random.sample(names, random.randint(1, min(4, len(names))))
            if it[0] not in whole
        ]
        options["COLUMNS"] = f"[{', '.join(map(ruby, whole + columns))}]"
    if random.random() < 0.15:
        start, end = sorted(random.sample([*words.timestamps, 2000], 2))
        options["TIMERANGE"] = f"[{start}, {end}]"
    elif random.random() < 0.04:
        options["TIMESTAMP"] = str(random.choice(words.timestamps))
    if random.random() < 0.5:
        options["VERSIONS"] = str(random.choice([2, 3, 5]))
    if verb == "get":
        return options
    is_reversed = random.random() < 0.2
    if is_reversed:
        options["REVERSED"] = "true"
    bounds = sorted(random.sample(words.rows, 2), reverse=is_reversed)
    for name, row in zip(["STARTROW", "STOPROW"], bounds, strict=True):
        if random.random() < 0.15:
            options[name] = ruby(random.choice([row, row, row + "0"]))
    if not options.keys() & {"STARTROW", "STOPROW", "REVERSED"} and random.random() < 0.06:
        options["ROWPREFIXFILTER"] = ruby(random.choice(words.rows)[:1])
    if random.random() < 0.12:
        options["LIMIT"] = str(random.randint(1, 4))
    return options


def reads(
    seed: int, table: str, words: Vocabulary, count: int, java: float, splits: list[str]
) -> Script:
    """`java` is the share of filters that are written as constructors."""
    random = Random(f"{seed} {table}")
    cases = {"": fill(random, table, words, splits)}
    while len(cases) <= count:
        verb = random.choices(["scan", "get", "count"], [80, 14, 6])[0]
        options, tree = read_options(random, words, verb), None
        if leaves := random.choices(range(7), [5, 30, 30, 17, 10, 5, 3])[0]:
            grower = Grower(random, words, is_java=random.random() < java)
            tree = grower.tree(leaves)
            options["FILTER"] = tree.java() if grower.is_java else ruby(tree.language())
        arguments = [f"'{table}'"]
        if verb == "get":
            arguments.append(ruby(random.choice(words.rows)))
        if options:
            arguments.append(f"{{{', '.join(f'{k} => {v}' for k, v in options.items())}}}")
        command = f"{verb} {', '.join(arguments)}"
        cases[command] = Case([command], tree, options)
    return Script(table, list(cases.values()), words, is_split=bool(splits))


def history(random: Random, at: str) -> list[str]:
    """Puts and deletes of one row. Time only moves on, since HBase's deletes hide later puts."""
    commands = []
    for now in range(1, random.randint(3, 8)):
        column = random.choice(["'f:a'", "'f:a'", "'f:b'", "'g:a'", "'f:'"])
        family, past = random.choice(["'f'", "'g'"]), random.randint(1, now)
        deletes = [f"delete {at}, {column}", f"deleteall {at}, '', {past}"]
        for verb in ("delete", "deleteall"):
            deletes += [f"{verb} {at}, {column}, {past}", f"{verb} {at}, {family}, {past}"]
        is_put = now < 3 or random.random() < 0.5
        commands.append(
            f"put {at}, {column}, 'v{now}', {now}" if is_put else random.choice(deletes)
        )
    if random.random() < 0.25:
        commands.append(f"deleteall {at}" + random.choice(["", ", 'f'", ", 'f:a'"]))
    return [*commands, f"get {at}, {{COLUMNS => ['f', 'g'], VERSIONS => 9}}"]


def counters(random: Random, at: str) -> list[str]:
    choices = [
        f"incr {at}, 'f:n'",
        f"incr {at}, 'f:n', {random.choice([0, 7, -3, 1 << 40])}",
        f"get_counter {at}, 'f:n'",
        f"append {at}, 'g:s', {ruby(random.choice(['x', 'yz', chr(255)]))}",
        f"put {at}, 'f:n', {ruby(pack(0, random.randint(0, 300)))}, 1",
        f"put {at}, 'g:s', {random.choice([12, 2.5, 'true', ruby('text')])}, 1",
        f"incr {at}, 'g:s'",
    ]
    return [*random.choices(choices, k=random.randint(2, 5)), f"get {at}"]


def writes(seed: int, count: int) -> Script:
    random = Random(f"{seed} writes")
    cases = [Case(["create 'writes', {NAME => 'f', VERSIONS => 9}, {NAME => 'g', VERSIONS => 9}"])]
    for row in range(count):
        cases.append(Case((history if row % 3 else counters)(random, f"'writes', 'r{row}'")))
    return Script("writes", cases)


def written(name: str) -> Script:
    """A file with a case in each paragraph. `# differs: ROW` names the difference that it shows."""
    cases = []
    for paragraph in Path(__file__).with_name(f"{name}.hbase").read_text().split("\n\n"):
        lines = paragraph.splitlines()
        shows = next((it.split()[2] for it in lines if it.startswith("# differs: ")), None)
        if commands := [line for line in lines if not line.startswith("#")]:
            cases.append(Case(commands, shows=shows))
    return Script(name, cases)


def scripts(seed: int) -> list[Script]:
    return [
        reads(seed, "small", SMALL, 900, 0.2, []),
        reads(seed, "text", TEXT, 900, 0.15, []),
        reads(seed, "binary", BINARY, 400, 0.2, []),
        reads(seed, "numbers", NUMBERS, 300, 0.9, []),
        reads(seed, "single", replace(SMALL, families=["f"]), 300, 0.2, []),
        reads(seed, "split", TEXT, 300, 0.15, ["a2", "b2"]),
        writes(seed, 210),
        *map(written, ["admin", "edges", "faults"]),
    ]
