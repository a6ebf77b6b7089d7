import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.Set;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.io.TimeRange;
import org.apache.hadoop.hbase.util.Bytes;

/** The table of one round, and its dice. Each character of a string here stands for one byte. */
final class DifferentialTable {
  /** HBase shows evicted versions to some reads, so a table has either evictions or those reads. */
  enum Kind {
    /** No column gets more versions than it keeps. Any version may be read or deleted. */
    HISTORY,
    /** Puts evict. Time ranges have no upper end, and no single version is deleted. */
    EVICTING,
    /** As EVICTING, with the servers' own timestamps, increments and appends. */
    CLOCK
  }

  /** What a table is made of, so that filters sometimes match. */
  record Words(List<String> rows, List<String> qualifiers, List<String> values) {}

  private static final Words SMALL = new Words(
      List.of("a1", "a2", "b1", "b2", "c1", "c3"),
      List.of("a", "ab", "b", "n"),
      List.of("ant", "bee", "Bat", "cub"));
  private static final Words TEXT = new Words(
      List.of("a", "a1", "a2", "ab1", "b", "b,1", "b22", "c1", "c2", "x"),
      List.of("", "a", "ab", "b", "b1", "n"),
      List.of("", "a", "ab", "Ab", "b", "b1", "10", "9", "x (y)"));
  private static final Words BINARY = new Words(
      List.of("\0\0", "\0\377", "a\0", "a\177", "a\200", "a\377", "b\0", "\377\0", "\377\376"),
      List.of("\0", "a", "a\0", "a\377", "\377"),
      List.of("", "\0", "a\nb", "a\377", "\200", "\303\251", "\377\377", "b"));
  /** Every value is 8 bytes, which HBase can read as a long and as a BigDecimal. */
  private static final Words NUMBERS = new Words(
      SMALL.rows,
      List.of("l", "m", "n"),
      List.of(pack(0, 0), pack(0, 5), pack(0, 100), pack(1, 5), pack(2, 125), pack(-1, -2)));

  final Random random;
  final TableName name;
  final Kind kind;
  final Words words;
  final List<String> families;
  final List<String> splits;
  private final List<Integer> versions = new ArrayList<>();
  private final Set<String> allowed;
  /** The newest timestamp that a put may choose. */
  long now = 3;
  boolean hasDeletes;

  DifferentialTable(long seed, int round, int attempt, Set<String> allowed) {
    this.allowed = allowed;
    random = new Random(new Random(seed).nextLong() + 0x9E3779B97F4A7C15L * round);
    name = TableName.valueOf("differential_" + seed + "_" + round + "_" + attempt);
    kind = List.of(Kind.HISTORY, Kind.CLOCK, Kind.HISTORY, Kind.EVICTING, Kind.CLOCK).get(round % 5);
    words = List.of(SMALL, TEXT, BINARY, NUMBERS).get(round % 4);
    families = List.of("f", "g", "h").subList(0, pick(1, 2, 2, 3));
    families.forEach(family -> versions.add(pick(1, 2, 3, 5)));
    splits = some(words.rows, pick(0, 1, 2)).stream().map(it -> pick(it, it + "0")).sorted().toList();
  }

  TableDescriptor descriptor() {
    var table = TableDescriptorBuilder.newBuilder(name).setDurability(Durability.ASYNC_WAL);
    for (String family : families) {
      var builder = ColumnFamilyDescriptorBuilder.newBuilder(bytes(family));
      table.setColumnFamily(builder.setMaxVersions(versionsOf(family)).build());
    }
    return table.build();
  }

  @Override
  public String toString() {
    List<String> keys = splits.stream().map(it -> Bytes.toStringBinary(bytes(it))).toList();
    return kind + ", families " + families + " of " + versions + " versions, split at " + keys;
  }

  int versionsOf(String family) {
    return families.contains(family) ? versions.get(families.indexOf(family)) : 1;
  }

  boolean isNumeric() {
    return words == NUMBERS;
  }

  /** Whether to stay clear of this row of docs/hbase-compatibility.md. */
  boolean avoids(String difference) {
    return !allowed.contains(difference);
  }

  boolean mayHoldEvicted() {
    return kind != Kind.HISTORY && avoids("versions");
  }

  String row() {
    return pick(words.rows);
  }

  String family() {
    return pick(families);
  }

  String familyOrUnknown() {
    return chance(0.004) ? "unknown" : family();
  }

  String qualifier() {
    return pick(words.qualifiers);
  }

  /** Mostly a recent one, as those of the stored cells are. */
  long timestamp() {
    return Math.max(0, now + 1 - random.nextInt(pick(4, 12, 30)));
  }

  TimeRange timeRange() {
    long one = timestamp(), other = timestamp();
    if (mayHoldEvicted()) {
      return TimeRange.from(one);
    }
    return pick(TimeRange.between(Math.min(one, other), Math.max(one, other)),
        TimeRange.from(one), TimeRange.until(one), TimeRange.at(one));
  }

  /** One of these, or its start, or now and then something just after it. */
  String near(List<String> stored) {
    String word = pick(stored);
    return pick(word, word, word, start(word, 1), start(word, 1), start(word, 2), word + "0");
  }

  boolean chance(double share) {
    return random.nextDouble() < share;
  }

  boolean flag() {
    return random.nextBoolean();
  }

  int between(int least, int most) {
    return least + random.nextInt(most - least + 1);
  }

  <T> T pick(List<T> choices) {
    return choices.get(random.nextInt(choices.size()));
  }

  @SafeVarargs
  final <T> T pick(T... choices) {
    return choices[random.nextInt(choices.length)];
  }

  <T> List<T> some(List<T> choices, int most) {
    List<T> shuffled = new ArrayList<>(choices);
    Collections.shuffle(shuffled, random);
    return shuffled.subList(0, Math.min(most, shuffled.size()));
  }

  static String start(String word, int length) {
    return word.substring(0, Math.min(length, word.length()));
  }

  static byte[] bytes(String text) {
    return text.getBytes(ISO_8859_1);
  }

  static String text(byte[] bytes) {
    return new String(bytes, ISO_8859_1);
  }

  static String pack(int scale, int digits) {
    return text(ByteBuffer.allocate(8).putInt(scale).putInt(digits).array());
  }
}
