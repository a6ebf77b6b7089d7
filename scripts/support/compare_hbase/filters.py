"""Random filter trees, written in HBase's filter language or as Java constructors."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

OPERATORS = {
    "<": "LESS",
    "<=": "LESS_OR_EQUAL",
    "=": "EQUAL",
    "!=": "NOT_EQUAL",
    ">=": "GREATER_OR_EQUAL",
    ">": "GREATER",
}
PATTERNS = ["^a", "b$", "^.$", "^$", "[0-9]", "a|x", "^[a-c]+[0-9]?$", "a.", "(?i)^B", "[^a-z]"]
COMPARING = ["Row", "Family", "Qualifier", "Value", "DependentColumn", "ColumnValue"]
COMPARING += ["SingleColumnValue", "SingleColumnValueExclude"]
PLAIN = ["Prefix", "Page", "KeyOnly", "FirstKeyOnly", "InclusiveStop", "ColumnCountGet"]
PLAIN += ["ColumnPagination", "ColumnPrefix", "ColumnRange"]
ONLY_IN_LANGUAGE = ["Timestamps", "MultipleColumnPrefix"]
ONLY_IN_JAVA = ["FuzzyRow", "MultiRowRange", "RandomRow", "ColumnPaginationFrom"]


def escape(text: str) -> str:
    """For double quotes. Here each character of a string stands for one byte."""
    return "".join(c if " " <= c <= "~" and c not in '"\\#' else f"\\x{ord(c):02X}" for c in text)


def ruby(text: str) -> str:
    is_plain = escape(text) == text and "'" not in text
    return f"'{text}'" if is_plain else f'"{escape(text)}"'


@dataclass
class Vocabulary:
    """What a table is made of, so that filters sometimes match."""

    rows: list[str]
    families: list[str]
    qualifiers: list[str]
    values: list[str]
    timestamps: list[int]
    # Whether every value is 8 bytes, which HBase can read as a long and as a BigDecimal.
    is_numeric: bool = False


@dataclass(frozen=True)
class Tree:
    """A filter with its arguments as written, or AND, OR, SKIP or WHILE with its children."""

    kind: str
    arguments: tuple[str, ...] = ()
    children: tuple["Tree", ...] = ()

    def walk(self) -> Iterator["Tree"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def has(self, *kinds: str) -> bool:
        return any(node.kind in kinds for node in self.walk())

    def language(self, within: int = -1) -> str:
        """Leans on precedence only outside parentheses: HBase cannot mix operators inside them."""
        if not self.children:
            return f"{self.kind}Filter({', '.join(self.arguments)})"
        binding = {"OR": 0, "AND": 1}.get(self.kind, 2)
        is_bare = binding > within
        parts = [child.language(binding if is_bare else 2) for child in self.children]
        text = f" {self.kind} ".join(parts) if binding < 2 else f"{self.kind} {parts[0]}"
        return text if is_bare else f"({text})"

    def java(self) -> str:
        name, arguments = f"{self.kind}Filter", [*self.arguments, *map(Tree.java, self.children)]
        if self.kind in ("AND", "OR"):
            operator = "MUST_PASS_ALL" if self.kind == "AND" else "MUST_PASS_ONE"
            name, arguments = "FilterList", [f"FilterList::Operator::{operator}", *arguments]
        names = {"SKIP": "SkipFilter", "WHILE": "WhileMatchFilter"}
        names["ColumnPaginationFrom"] = "ColumnPaginationFilter"
        return f"{names.get(self.kind, name)}.new({', '.join(arguments)})"


@dataclass
class Grower:
    random: Random
    words: Vocabulary
    is_java: bool

    def tree(self, leaves: int) -> Tree:
        if leaves == 1:
            tree = self.leaf()
        else:
            parts = min(leaves, self.random.choice([2, 2, 3]))
            cuts = [0, *sorted(self.random.sample(range(1, leaves), parts - 1)), leaves]
            children = tuple(self.tree(cuts[at + 1] - cuts[at]) for at in range(parts))
            tree = Tree(self.random.choice(["AND", "OR"]), children=children)
        while self.random.random() < 0.13:
            tree = Tree(self.random.choice(["SKIP", "WHILE"]), children=(tree,))
        return tree

    def leaf(self) -> Tree:
        others = 3 * ONLY_IN_JAVA if self.is_java else ONLY_IN_LANGUAGE
        kind = self.random.choice([*COMPARING, *COMPARING[:4], "Value", *PLAIN, *others])
        return Tree(kind, tuple(self.arguments(kind)))

    def arguments(self, kind: str) -> list[str]:
        random, words = self.random, self.words
        column = [self.bytes(random.choice(it)) for it in (words.families, words.qualifiers)]
        match kind:
            case "Row":
                return self.comparison(words.rows)
            case "Family":
                return self.comparison(words.families)
            case "Qualifier":
                return self.comparison(words.qualifiers)
            case "Value":
                return self.comparison(words.values)
            case "ColumnValue":
                return column + self.comparison(words.values)
            case "DependentColumn":
                arguments = [*column, self.flag(), *self.comparison(words.values)]
                return arguments[: random.choice([2, 3, 5, 5])]
            case "SingleColumnValue" | "SingleColumnValueExclude":
                arguments = [*column, *self.comparison(words.values), self.flag(), self.flag()]
                return arguments[: 4 if self.is_java else random.choice([4, 6, 6])]
            case "Prefix":
                return [self.bytes(self.start(words.rows))]
            case "InclusiveStop":
                return [self.bytes(self.start(words.rows))]
            case "Page" | "ColumnCountGet":
                return [str(random.choice([0, 1, 2, 2, 3, 4, 6]))]
            case "KeyOnly":
                return random.choice([[], [self.flag()]])
            case "Timestamps":
                return list(map(str, random.sample(words.timestamps, random.randint(1, 3))))
            case "ColumnPagination":
                return [str(random.choice([0, 1, 1, 2, 2, 3])), str(random.randint(0, 3))]
            case "ColumnPaginationFrom":
                return [str(random.randint(1, 3)), self.bytes(self.start(words.qualifiers))]
            case "ColumnPrefix":
                return [self.bytes(self.start(words.qualifiers))]
            case "MultipleColumnPrefix":
                prefixes = (self.start(words.qualifiers) for _ in range(random.randint(1, 3)))
                return list(map(self.bytes, dict.fromkeys(prefixes)))
            case "ColumnRange":
                low, high = self.bounds(words.qualifiers)
                return [self.bytes(low), self.flag(), self.bytes(high), self.flag()]
            case "RandomRow":
                # The only chances whose outcome is certain.
                return [random.choice(["0.0", "1.0", "1.0"])]
            case "FuzzyRow":
                return [self.some(self.fuzzy_key(), self.fuzzy_key())]
            case "MultiRowRange":
                return [self.some(self.row_range(), self.row_range(), self.row_range())]
        return []

    def comparison(self, stored: list[str]) -> list[str]:
        random = self.random
        kinds = ["binary", "binary", "binary", "binaryprefix", "regexstring", "substring"]
        is_numeric = self.words.is_numeric and stored is self.words.values
        if self.is_java:
            kinds += ["Bit", "Bit", "Null"] + ["BinaryComponent"] * all(stored)
            kinds += ["Long", "BigDecimal", "BinaryComponent"] * 4 * is_numeric
        kind, value = random.choice(kinds), random.choice(stored)
        is_ordered = kind not in ("regexstring", "substring", "Bit", "Null")
        operator = random.choice([*OPERATORS, "="] if is_ordered else ["=", "=", "!="])
        if kind == "regexstring":
            value = random.choice(PATTERNS)
        elif kind == "substring":
            part = "".join(filter(str.isascii, value))[random.randint(0, 1) :][:2]
            value = random.choice([part, part.upper()])
        elif kind == "binaryprefix":
            value = self.start(stored)
        if not self.is_java:
            return [operator, self.bytes(f"{kind}:{value}")]
        name = "NO_OP" if random.random() < 0.05 else OPERATORS[operator]
        return [f"CompareOperator.valueOf('{name}')", self.comparator(kind, value, stored)]

    def comparator(self, kind: str, value: str, stored: list[str]) -> str:
        """As a Java constructor."""
        random = self.random
        match kind:
            case "binary":
                return f"BinaryComparator.new({self.bytes(value)})"
            case "binaryprefix":
                return f"BinaryPrefixComparator.new({self.bytes(value)})"
            case "regexstring":
                return f"RegexStringComparator.new({ruby(value)})"
            case "substring":
                return f"SubstringComparator.new({ruby(value)})"
            case "Bit":
                operator = f"BitComparator::BitwiseOp::{random.choice(['AND', 'OR', 'XOR'])}"
                return f"BitComparator.new({self.bytes(value)}, {operator})"
            case "Long":
                number = int.from_bytes(value.encode("latin-1"), signed=True)
                return f"LongComparator.new({number + random.choice([0, 0, -1, 1])})"
            case "BigDecimal":
                decimal = random.choice(["0", "5", "5.00", "0.5", "-20", "-2.5", "1.25", "1e2"])
                return f"BigDecimalComparator.new(java.math.BigDecimal.new('{decimal}'))"
            case "BinaryComponent":
                # Past the end of what is stored, HBase compares whatever lies next in memory.
                end = random.randint(1, min(map(len, stored)))
                offset = random.randrange(end)
                return f"BinaryComponentComparator.new({self.bytes(value[offset:end])}, {offset})"
        return "NullComparator.new"

    def fuzzy_key(self) -> str:
        key = self.random.choice(self.words.rows)
        mask = "".join(self.random.choice("\0\0\1") for _ in key)
        return f"Pair.new({self.bytes(key)}, {self.bytes(mask)})"

    def row_range(self) -> str:
        start, stop = map(self.bytes, self.bounds(self.words.rows))
        # HBase refuses a range that stops short of its own start.
        stop_flag = "true" if start == stop else self.flag()
        return f"MultiRowRangeFilter::RowRange.new({start}, {self.flag()}, {stop}, {stop_flag})"

    def some(self, *items: str) -> str:
        return f"Arrays.asList({', '.join(items[: self.random.randint(1, len(items))])})"

    def start(self, stored: list[str]) -> str:
        """One of these, or its start, or now and then something just after it."""
        word = self.random.choice(stored)
        return self.random.choice([word, word, word, word[:1], word[:1], word[:2], word + "0"])

    def bounds(self, stored: list[str]) -> list[str]:
        bounds = sorted([self.start(stored), self.start(stored)])
        return ["" if self.random.random() < 0.15 else bound for bound in bounds]

    def flag(self) -> str:
        return self.random.choice(["true", "false"])

    def bytes(self, text: str) -> str:
        if not self.is_java:
            return "'" + text.replace("'", "''") + "'"
        if escape(text) == text:
            return f"Bytes.toBytes({ruby(text)})"
        return f"Bytes.toBytesBinary('{escape(text)}')"
