import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.client.*;

/** Sends the operations of one table to both databases, up to the first that they answer differently. */
@SuppressWarnings("deprecation")
final class DifferentialRound {
  static final class Difference extends Exception {
    private static final long serialVersionUID = 1;
    /** HBase failed in a way that its client would retry, so it may or may not have applied the call. */
    final boolean isUnknownInHBase;

    Difference(String report, boolean isUnknownInHBase) {
      super(report);
      this.isUnknownInHBase = isUnknownInHBase;
    }
  }

  /** The connection `hbase` never retries: a put has no nonce, so sending it again can add a second version. */
  record Databases(Connection hbaseAdmin, Connection hbase, Connection minke) {}

  private interface Call {
    Object on(Table table) throws Exception;
  }

  /** One action of a call. The tree is its filter, or null. */
  private record Step(Object action, DifferentialFilters.Tree tree) {
    @Override
    public String toString() {
      return DifferentialText.operation(action) + (tree == null ? "" : " filter " + tree);
    }
  }

  private static final int FIRST_PUTS = 30;

  /** How often each kind of operation, filter, comparator and outcome came up. */
  final Map<String, Integer> counts = new TreeMap<>();
  int operations;
  boolean isComplete;
  private final DifferentialTable table;
  private final DifferentialReads reads;
  private final DifferentialWrites writes;
  private final Connection hbaseAdmin, hbase, minke;
  private final Map<String, Long> lastWritten = new HashMap<>();

  DifferentialRound(DifferentialTable table, Databases databases) {
    this.table = table;
    hbaseAdmin = databases.hbaseAdmin;
    hbase = databases.hbase;
    minke = databases.minke;
    reads = new DifferentialReads(table);
    writes = new DifferentialWrites(table, reads);
  }

  void run(int length) throws Exception {
    byte[][] splits = table.splits.stream().map(DifferentialTable::bytes).toArray(byte[][]::new);
    for (Connection connection : List.of(hbaseAdmin, minke)) {
      try (Admin admin = connection.getAdmin()) {
        admin.createTable(table.descriptor(), splits);
      }
    }
    for (int left = FIRST_PUTS; left > 0; left--) {
      single(new Step(writes.put(table.row()), null));
    }
    for (int flushAt = table.between(0, length); operations < length; ) {
      if (operations >= flushAt) {
        flush();
        flushAt += table.between(length / 3, length);
      }
      // The first tenth only reads, so that some filters meet a table that has seen no delete.
      switch (table.between(0, operations < length / 10 ? 9 : 19)) {
        case 0, 1, 2, 3, 4, 5, 6 -> scan();
        case 7 -> single(get(table.row()));
        case 8, 9 -> gets();
        case 10, 11, 12 -> single(new Step(writes.any(table.row(), true), null));
        case 13, 14 -> single(checked(table.row()));
        default -> batch();
      }
    }
    Scan everything = new Scan().readAllVersions();
    compare("scan", List.of(new Step(everything, null)), it -> scanned(it, everything));
    isComplete = true;
  }

  private void flush() throws IOException {
    for (Connection connection : List.of(hbaseAdmin, minke)) {
      try (Admin admin = connection.getAdmin()) {
        admin.flush(table.name);
      }
    }
    count("flushes");
  }

  private Step get(String row) throws IOException {
    var read = reads.get(row);
    return new Step(read.query(), read.tree());
  }

  private Step checked(String row) throws IOException {
    var checked = writes.checked(row);
    return new Step(checked.action(), checked.tree());
  }

  private void scan() throws Exception {
    var read = reads.scan();
    compare("scan", List.of(new Step(read.query(), read.tree())), it -> scanned(it, read.query()));
  }

  private static List<Result> scanned(Table table, Scan scan) throws IOException {
    List<Result> results = new ArrayList<>();
    // A copy, since the client moves a scan's start as it goes.
    try (ResultScanner scanner = table.getScanner(new Scan(scan))) {
      for (Result result; (result = scanner.next()) != null; ) {
        Result last = results.isEmpty() ? null : results.get(results.size() - 1);
        // Where a limit in bytes cuts a row depends on how a server counts them.
        if (scan.getAllowPartialResults() && last != null && Arrays.equals(last.getRow(), result.getRow())) {
          List<Cell> cells = new ArrayList<>(results.remove(results.size() - 1).listCells());
          cells.addAll(result.listCells());
          result = Result.create(cells);
        }
        results.add(result);
      }
    }
    return results;
  }

  private void single(Step step) throws Exception {
    Object action = step.action;
    boolean isOtherForm = table.chance(0.25);
    compare(isOtherForm ? "other form of" : "call of", List.of(step), it -> {
      if (action instanceof Get get) {
        return isOtherForm ? it.exists(get) : it.get(get);
      } else if (action instanceof Put put) {
        it.put(put);
      } else if (action instanceof Delete delete) {
        it.delete(delete);
      } else if (action instanceof Increment increment) {
        return it.increment(increment);
      } else if (action instanceof Append append) {
        return it.append(append);
      } else if (action instanceof RowMutations parts) {
        return it.mutateRow(parts);
      } else if (action instanceof CheckAndMutate checked) {
        return isOtherForm ? checkInOlderForm(it, checked) : it.checkAndMutate(checked);
      }
      return "done";
    });
  }

  /** The builders of HBase 2.0 to 2.3, which take no increment or append. */
  private static Object checkInOlderForm(Table table, CheckAndMutate checked) throws IOException {
    Row action = checked.getAction();
    if (action instanceof Increment || action instanceof Append) {
      return table.checkAndMutate(List.of(checked));
    }
    if (checked.hasFilter()) {
      var builder = table.checkAndMutate(checked.getRow(), checked.getFilter()).timeRange(checked.getTimeRange());
      return action instanceof Put put ? builder.thenPut(put)
          : action instanceof Delete delete ? builder.thenDelete(delete) : builder.thenMutate((RowMutations) action);
    }
    var builder = table.checkAndMutate(checked.getRow(), checked.getFamily()).qualifier(checked.getQualifier())
        .timeRange(checked.getTimeRange());
    if (checked.getValue() == null) {
      builder.ifNotExists();
    } else {
      builder.ifMatches(checked.getCompareOp(), checked.getValue());
    }
    return action instanceof Put put ? builder.thenPut(put)
        : action instanceof Delete delete ? builder.thenDelete(delete) : builder.thenMutate((RowMutations) action);
  }

  private void gets() throws Exception {
    List<Step> steps = new ArrayList<>();
    for (int left = table.between(2, 30); left > 0; left--) {
      steps.add(get(table.row()));
    }
    if (table.chance(0.2)) {
      compare("exists of", steps, it -> it.exists(steps.stream().map(step -> (Get) step.action).toList()));
    } else {
      batch(steps);
    }
  }

  private void batch() throws Exception {
    List<Step> steps = new ArrayList<>();
    // HBase promises no order within a batch, so each action has a row of its own.
    for (String own : table.some(table.words.rows(), table.between(3, 10))) {
      String row = table.avoids("batch-order") ? own : table.row();
      steps.add(switch (table.between(0, 4)) {
        case 0 -> get(row);
        case 1 -> checked(row);
        default -> new Step(writes.any(row, true), null);
      });
    }
    batch(steps);
  }

  private void batch(List<Step> steps) throws Exception {
    compare("batch of", steps, it -> {
      Object[] results = new Object[steps.size()];
      try {
        it.batch(steps.stream().map(step -> (Row) step.action).toList(), results);
      } catch (RetriesExhaustedWithDetailsException error) {
        // The failure of each action is among the results.
      }
      return results;
    });
  }

  private void compare(String form, List<Step> steps, Call call) throws Exception {
    List<String> written = steps.stream().filter(it -> !(it.action instanceof Query))
        .map(it -> DifferentialTable.text(((Row) it.action).getRow())).toList();
    // Writes to a row get a millisecond each, or the two servers' versions would differ by chance.
    while (table.kind == DifferentialTable.Kind.CLOCK
        && written.stream().anyMatch(it -> lastWritten.getOrDefault(it, 0L) >= System.currentTimeMillis())) {
      Thread.sleep(1);
    }
    Object theirs = answer(hbase, call), ours = answer(minke, call);
    written.forEach(it -> lastWritten.put(it, System.currentTimeMillis()));
    List<?> theirParts = theirs instanceof Object[] parts ? Arrays.asList(parts) : null;
    List<?> ourParts = ours instanceof Object[] parts ? Arrays.asList(parts) : null;
    for (int at = 0; at < steps.size(); at++) {
      boolean isInParts = theirParts != null && ourParts != null;
      Object their = isInParts ? theirParts.get(at) : theirs, our = isInParts ? ourParts.get(at) : ours;
      String agreed = DifferentialText.answer(their);
      if (!agreed.equals(DifferentialText.answer(our))) {
        List<Step> shown = isInParts ? List.of(steps.get(at)) : steps;
        // One action that breaks HBase fails the others with it.
        String others = isInParts && (!written.isEmpty() || their instanceof Throwable) ? "\n  among " + steps : "";
        throw new Difference("operation " + operations + ", " + form + " " + shown + others
            + report(their, our) + (shown.size() == 1 ? explain(shown.get(0)) : ""), isRetryable(their));
      }
      tally(steps.get(at), agreed);
    }
  }

  private static boolean isRetryable(Object answer) {
    if (answer instanceof RetriesExhaustedWithDetailsException several) {
      return several.getCauses().stream().anyMatch(DifferentialRound::isRetryable);
    }
    return answer instanceof Throwable && !(answer instanceof DoNotRetryIOException);
  }

  private Object answer(Connection connection, Call call) {
    try (Table it = connection.getTable(table.name)) {
      return call.on(it);
    } catch (Exception error) {
      return error;
    }
  }

  private static String report(Object theirs, Object ours) {
    return "\n  HBase: " + detail(theirs) + "\n  Minke: " + detail(ours);
  }

  private static String detail(Object answer) {
    String why = answer instanceof Throwable error ? ": " + ("" + error.getMessage()).lines().limit(2).toList() : "";
    return DifferentialText.answer(answer) + why;
  }

  /** For a read, the smallest part of its filter that still differs; and what the table holds. */
  private String explain(Step step) throws IOException {
    String text = "";
    if (step.action instanceof Query && step.tree != null) {
      Scan scan = step.action instanceof Get get ? new Scan(get) : new Scan((Scan) step.action);
      Call call = it -> step.action instanceof Get get
          ? it.get(new Get(get).setFilter(scan.getFilter())) : scanned(it, scan);
      List<DifferentialFilters.Tree> untried = step.tree.smaller();
      while (!untried.isEmpty()) {
        DifferentialFilters.Tree tree = untried.remove(0);
        if (!DifferentialRules.isClear(table, tree, scan)) {
          continue;
        }
        scan.setFilter(tree.filter());
        Object theirs = answer(hbase, call), ours = answer(minke, call);
        if (!DifferentialText.answer(theirs).equals(DifferentialText.answer(ours))) {
          text = "\n  They also differ with only " + tree + report(theirs, ours);
          untried = tree.smaller();
        }
      }
    }
    Scan all = (step.action instanceof Row row ? new Scan(new Get(row.getRow())) : new Scan()).readAllVersions();
    String theirs = detail(answer(hbase, it -> scanned(it, all))), ours = detail(answer(minke, it -> scanned(it, all)));
    return text + (theirs.equals(ours) ? "\n  Both hold " + ours : "\n  HBase holds " + theirs + "\n  Minke holds " + ours);
  }

  private void tally(Step step, String answer) {
    operations++;
    String kind = step.action.getClass().getSimpleName();
    count(kind);
    if (answer.startsWith("fails")) {
      count(answer);
    } else if (step.action instanceof CheckAndMutate) {
      count(answer.contains("true") ? "conditions that held" : "conditions that did not hold");
    } else if (step.action instanceof Query && answer.contains("@")) {
      count("reads that gave cells");
    }
    if (step.tree != null) {
      count("with a filter");
      step.tree.nodes().forEach(node -> {
        count(node.kind() + " filter");
        node.arguments().stream().filter(DifferentialFilters.Comparison.class::isInstance)
            .forEach(it -> count(((DifferentialFilters.Comparison) it).kind() + " comparator"));
      });
    }
  }

  private void count(String what) {
    counts.merge(what, 1, Integer::sum);
  }
}
