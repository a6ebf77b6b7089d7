import static org.apache.hadoop.hbase.CompareOperator.EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.GREATER;
import static org.apache.hadoop.hbase.CompareOperator.GREATER_OR_EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.LESS;
import static org.apache.hadoop.hbase.CompareOperator.LESS_OR_EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.NOT_EQUAL;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Function;
import java.util.function.Supplier;
import java.util.function.UnaryOperator;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.BufferedMutatorParams;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.CheckAndMutateResult;
import org.apache.hadoop.hbase.client.ClusterConnection;
import org.apache.hadoop.hbase.client.ConnectionUtils;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.NonceGenerator;
import org.apache.hadoop.hbase.client.PerClientRandomNonceGenerator;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.RetriesExhaustedWithDetailsException;
import org.apache.hadoop.hbase.client.Row;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.io.TimeRange;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.util.Bytes;

/** Gets, mutations, conditions and batches of the blocking client. Each check has its own rows. */
final class TourWrites extends Tour {
  private interface OnTable {
    void run(Table table) throws Throwable;
  }

  private static final Source<TableName> TABLE = once(() -> create("writes", "m").getName());
  private static final ThreadLocal<Long> FIXED_NONCE = new ThreadLocal<>();

  private static void onTable(String name, OnTable action) {
    check("Table: " + name, () -> action.run(connection.getTable(TABLE.get())));
  }

  static void add() {
    addGets();
    addMutations();
    addConditions();
    addBatches();
    addNonces();
    addBufferedMutator();
  }

  private static void addGets() {
    onTable(
        "put and get",
        table -> {
          table.put(put("get", "f:a=1 f:b= f:=2 g:\\x00\\xFF=\\xFE"));
          equal("f:=2 f:a=1 f:b= g:\\x00\\xFF=\\xFE", cells(table.get(get("get"))));
          equal("f:=2 f:a=1 f:b=", cells(table.get(get("get").addFamily(F))));
          equal("f:a=1", cells(table.get(get("get").addColumn(F, A).addColumn(G, A))));
          equal("f:=2", cells(table.get(get("get").addColumn(F, null))));
          equal(true, table.get(get("get-absent")).isEmpty());
        });
    onTable(
        "the server's timestamp",
        table -> {
          long before = System.currentTimeMillis();
          table.put(put("stamp", "f:a=1"));
          long stamp = table.get(get("stamp")).rawCells()[0].getTimestamp();
          holds(before <= stamp && stamp <= System.currentTimeMillis() + 1, stamp);
        });
    onTable(
        "versions and time ranges",
        table -> {
          table.put(put("versions", "f:a@1=x f:a@2=y f:a@3=z g:a@2=w"));
          Supplier<Get> all = () -> get("versions").readAllVersions();
          equal("f:a@3=z g:a@2=w", versions(table.get(get("versions"))));
          equal("f:a@3=z f:a@2=y g:a@2=w", versions(table.get(get("versions").readVersions(2))));
          equal("f:a@2=y f:a@1=x g:a@2=w", versions(table.get(all.get().setTimeRange(1, 3))));
          equal("f:a@1=x", versions(table.get(all.get().setTimestamp(1))));
          equal(
              "f:a@1=x g:a@2=w", versions(table.get(all.get().setColumnFamilyTimeRange(F, 0, 2))));
        });
    onTable(
        "a limit and an offset in each family",
        table -> {
          table.put(put("offset", "f:a=1 f:b=2 f:c=3 g:a=4 g:b=5"));
          equal("f:a=1 g:a=4", cells(table.get(get("offset").setMaxResultsPerColumnFamily(1))));
          equal(
              "f:b=2 f:c=3 g:b=5", cells(table.get(get("offset").setRowOffsetPerColumnFamily(1))));
        });
    onTable(
        "exists, and lists of gets",
        table -> {
          fill(table, "exists z-exists");
          equal(true, table.exists(get("exists")));
          equal(false, table.exists(get("exists").addFamily(G)));
          List<Get> gets = List.of(get("z-exists"), get("exists-not"), get("exists"));
          equal("[true, false, true]", Arrays.toString(table.exists(gets)));
          equal("z-exists |  | exists", values(List.of(table.get(gets))));
        });
  }

  private static void addMutations() {
    Map<String, UnaryOperator<Delete>> deletes =
        Map.of(
            "", it -> it,
            "f:a@3=z g:a@3=w", it -> new Delete(it.getRow(), 2),
            "g:a@3=w", it -> it.addFamily(F),
            "f:a@3=z f:a@2=y f:b@2=v g:a@3=w", it -> it.addFamily(F, 1),
            "f:a@3=z f:a@1=x g:a@3=w", it -> it.addFamilyVersion(F, 2),
            "f:b@2=v g:a@3=w", it -> it.addColumns(F, A),
            "f:a@3=z f:b@2=v g:a@3=w", it -> it.addColumns(F, A, 2),
            "f:a@2=y f:a@1=x f:b@2=v g:a@3=w", it -> it.addColumn(F, A),
            "f:a@3=z f:a@1=x f:b@2=v g:a@3=w", it -> it.addColumn(F, A, 2),
            "f:b@2=v", it -> it.addColumns(F, A).addFamily(G));
    deletes.forEach(
        (left, delete) ->
            onTable(
                "a delete that leaves <" + left + ">",
                table -> {
                  String row = "delete " + left;
                  table.put(put(row, "f:a@1=x f:a@2=y f:a@3=z f:b@2=v g:a@3=w"));
                  table.delete(delete.apply(new Delete(b(row))));
                  equal(left, versions(table.get(get(row).readAllVersions())));
                }));
    onTable(
        "a list of deletes",
        table -> {
          fill(table, "gone z-gone gone-not");
          table.delete(new ArrayList<>(List.of(new Delete(b("gone")), new Delete(b("z-gone")))));
          List<Get> gets = List.of(get("gone"), get("z-gone"), get("gone-not"));
          equal("[false, false, true]", Arrays.toString(table.exists(gets)));
        });
    onTable(
        "increment",
        table -> {
          byte[] row = b("increment");
          equal(5L, table.incrementColumnValue(row, F, N, 5));
          equal(5L, table.incrementColumnValue(row, F, N, 0));
          Result both = table.increment(new Increment(row).addColumn(F, N, -7).addColumn(G, N, 1));
          equal(-2L, counter(both));
          equal(1L, Bytes.toLong(both.getValue(G, N)));
          Result none =
              table.increment(new Increment(row).addColumn(F, N, 3).setReturnResults(false));
          holds(none == null || none.isEmpty(), none);
          equal(1L, counter(table.get(new Get(row))));
        });
    onTable(
        "append",
        table -> {
          byte[] row = b("append");
          equal("f:a=x", cells(table.append(new Append(row).addColumn(F, A, b("x")))));
          Append both = new Append(row).addColumn(F, A, b("y")).addColumn(G, A, b("z"));
          equal("f:a=xy g:a=z", cells(table.append(both)));
          Result none =
              table.append(new Append(row).addColumn(F, A, b("!")).setReturnResults(false));
          holds(none == null || none.isEmpty(), none);
          equal("f:a=xy! g:a=z", cells(table.get(new Get(row))));
        });
    onTable(
        "each durability",
        table -> {
          for (Durability durability : Durability.values()) {
            table.put(put("durability", "g:a=" + durability).setDurability(durability));
            equal("g:a=" + durability, cells(table.get(get("durability"))));
          }
        });
    onTable(
        "a put with a TTL",
        table -> {
          table.put(put("ttl", "f:a=short").setTTL(50));
          table.put(put("ttl", "f:b=long").setTTL(3_600_000));
          eventually("f:b=long", () -> cells(table.get(get("ttl"))));
        });
    onTable(
        "RowMutations",
        table -> {
          byte[] row = b("atomic");
          table.put(put("atomic", "f:a=1 f:b=2"));
          Delete delete = new Delete(row).addColumns(F, A);
          table.mutateRow(RowMutations.of(List.of(delete, put("atomic", "g:a=3"))));
          equal("f:b=2 g:a=3", cells(table.get(new Get(row))));
          Result result =
              table.mutateRow(
                  RowMutations.of(
                      List.of(
                          new Increment(row).addColumn(F, N, 4),
                          new Append(row).addColumn(G, A, b("!")),
                          put("atomic", "f:c=5"))));
          equal(4L, counter(result));
          equal("3!", text(result.getValue(G, A)));
          equal(2, result.size());
        });
    onTable(
        "RowMutations fail as one",
        table -> {
          RowMutations both = RowMutations.of(List.of(put("none", "f:a=1"), put("none", "x:a=1")));
          mentions("NoSuchColumnFamily", fails(IOException.class, () -> table.mutateRow(both)));
          equal(false, table.exists(get("none")));
        });
  }

  private static CheckAndMutate.Builder when(String row) {
    return CheckAndMutate.newBuilder(b(row));
  }

  @SuppressWarnings("deprecation")
  private static void addConditions() {
    // The operand is on the left: LESS asks whether it is less than the stored 5.
    Map<CompareOperator, String> passing =
        Map.of(
            LESS,
            "4",
            LESS_OR_EQUAL,
            "45",
            EQUAL,
            "5",
            NOT_EQUAL,
            "46",
            GREATER_OR_EQUAL,
            "56",
            GREATER,
            "6");
    passing.forEach(
        (operator, expected) ->
            onTable(
                "a condition with " + operator,
                table -> {
                  String row = "if " + operator;
                  table.put(put(row, "f:a=5"));
                  String passed = "";
                  for (String operand : List.of("4", "5", "6")) {
                    CheckAndMutate call =
                        when(row)
                            .ifMatches(F, A, operator, b(operand))
                            .build(new Append(b(row)).addColumn(G, A, b(operand)));
                    passed += table.checkAndMutate(call).isSuccess() ? operand : "";
                  }
                  equal(expected, passed);
                  equal("f:a=5 g:a=" + expected, cells(table.get(get(row))));
                }));
    onTable(
        "a condition of absence",
        table -> {
          Function<String, CheckAndMutate> claim =
              cell -> when("absent").ifNotExists(F, A).build(put("absent", cell));
          equal(true, table.checkAndMutate(claim.apply("f:a=")).isSuccess());
          // An empty value counts as none.
          equal(true, table.checkAndMutate(claim.apply("f:a=first")).isSuccess());
          equal(false, table.checkAndMutate(claim.apply("f:a=second")).isSuccess());
          equal("f:a=first", cells(table.get(get("absent"))));
        });
    onTable(
        "a condition on each kind of mutation",
        table -> {
          byte[] row = b("kinds");
          table.put(put("kinds", "f:a=1 f:b=2 f:c=3"));
          Increment increment = new Increment(row).addColumn(F, N, 2);
          Delete delete = new Delete(row).addColumns(F, b("b"));
          RowMutations group =
              RowMutations.of(
                  List.of(new Delete(row).addColumns(F, b("c")), put("kinds", "g:a=4"), increment));
          CheckAndMutate.Builder no = when("kinds").ifEquals(F, A, b("0"));
          for (CheckAndMutate call :
              List.of(no.build(delete), no.build(increment), no.build(group))) {
            equal(false, table.checkAndMutate(call).isSuccess());
          }
          equal("f:a=1 f:b=2 f:c=3", cells(table.get(new Get(row))));
          CheckAndMutate.Builder yes = when("kinds").ifEquals(F, A, b("1"));
          equal(true, table.checkAndMutate(yes.build(delete)).isSuccess());
          equal(2L, counter(table.checkAndMutate(yes.build(increment)).getResult()));
          CheckAndMutateResult last = table.checkAndMutate(yes.build(group));
          equal(true, last.isSuccess());
          equal(4L, counter(last.getResult()));
          table.delete(new Delete(row).addColumns(F, N));
          equal("f:a=1 g:a=4", cells(table.get(new Get(row))));
        });
    onTable(
        "a condition that is a filter",
        table -> {
          table.put(put("filter", "f:a=1 g:a=2"));
          for (String operand : List.of("3", "2")) {
            Filter both =
                new FilterList(
                    new SingleColumnValueFilter(F, A, EQUAL, b("1")),
                    new SingleColumnValueFilter(G, A, EQUAL, b(operand)));
            CheckAndMutate call =
                when("filter").ifMatches(both).build(put("filter", "f:x" + operand + "="));
            equal(operand.equals("2"), table.checkAndMutate(call).isSuccess());
          }
          equal("f:a=1 f:x2= g:a=2", cells(table.get(get("filter"))));
        });
    onTable(
        "a condition in a time range",
        table -> {
          table.put(put("if-time", "f:a@10=old f:a@20=new"));
          Function<TimeRange, CheckAndMutate> call =
              times ->
                  when("if-time")
                      .ifEquals(F, A, b("old"))
                      .timeRange(times)
                      .build(put("if-time", "g:a=1"));
          equal(false, table.checkAndMutate(call.apply(TimeRange.allTime())).isSuccess());
          equal(false, table.checkAndMutate(call.apply(TimeRange.until(10))).isSuccess());
          equal(true, table.checkAndMutate(call.apply(TimeRange.between(10, 20))).isSuccess());
        });
    onTable(
        "a list of conditions",
        table -> {
          fill(table, "list-1 list-2 z-list");
          Increment increment = new Increment(b("z-list")).addColumn(F, N, 3);
          List<CheckAndMutateResult> results =
              table.checkAndMutate(
                  List.of(
                      when("list-1").ifEquals(F, A, b("list-1")).build(put("list-1", "f:a=won")),
                      when("z-list").ifNotExists(G, A).build(increment),
                      when("list-2").ifNotExists(F, A).build(put("list-2", "f:a=lost"))));
          equal(List.of(true, true, false), results.stream().map(it -> it.isSuccess()).toList());
          equal(3L, counter(results.get(1).getResult()));
          equal("won | list-2", values(List.of(table.get(List.of(get("list-1"), get("list-2"))))));
        });
    onTable(
        "the older forms of conditions",
        table -> {
          byte[] row = b("older");
          equal(true, table.checkAndPut(row, F, A, null, put("older", "f:a=1 f:b=2")));
          equal(false, table.checkAndPut(row, F, A, null, put("older", "f:a=3")));
          equal(
              true, table.checkAndDelete(row, F, A, b("1"), new Delete(row).addColumns(F, b("b"))));
          RowMutations group = RowMutations.of(List.of(put("older", "g:a=4")));
          equal(true, table.checkAndMutate(row, F).qualifier(A).ifEquals(b("1")).thenMutate(group));
          Filter none = new ValueFilter(EQUAL, new BinaryComparator(b("9")));
          equal(false, table.checkAndMutate(row, none).thenDelete(new Delete(row)));
          equal("f:a=1 g:a=4", cells(table.get(new Get(row))));
        });
  }

  private static void addBatches() {
    onTable(
        "a batch of every kind",
        table -> {
          fill(table, "batch-get batch-delete z-batch-append");
          Increment grouped = new Increment(b("batch-group")).addColumn(F, N, 8);
          List<Row> actions =
              List.of(
                  put("z-batch-put", "f:a=1"),
                  get("batch-get"),
                  new Increment(b("batch-increment")).addColumn(F, N, 7),
                  new Append(b("z-batch-append")).addColumn(F, A, b("!")),
                  new Delete(b("batch-delete")),
                  RowMutations.of(List.of(put("batch-group", "g:a=2"), grouped)),
                  when("batch-if").ifNotExists(F, A).build(put("batch-if", "f:a=3")),
                  get("batch-absent"));
          Object[] results = new Object[actions.size()];
          table.batch(actions, results);
          equal("", cells(results[0]));
          equal("f:a=batch-get", cells(results[1]));
          equal(7L, counter(results[2]));
          equal("f:a=z-batch-append!", cells(results[3]));
          equal("", cells(results[4]));
          equal(8L, counter(results[5]));
          equal(true, ((CheckAndMutateResult) results[6]).isSuccess());
          equal("", cells(results[7]));
          List<Get> gets =
              List.of(
                  get("z-batch-put"),
                  get("batch-delete"),
                  get("batch-group").addFamily(G),
                  get("batch-if"));
          equal("1 |  | 2 | 3", values(List.of(table.get(gets))));
        });
    onTable(
        "a batch in which some actions fail",
        table -> {
          fill(table, "some-text");
          // Cells follow those of the failed put, and must not be taken for its own.
          List<Row> actions =
              List.of(
                  put("some-1", "f:a=1"),
                  put("some-2", "f:a=2 x:a=2"),
                  put("some-3", "f:a=3"),
                  new Increment(b("some-text")).addColumn(F, A, 1),
                  get("some-text").addFamily(b("x")),
                  get("some-text"));
          Object[] results = new Object[actions.size()];
          var error =
              fails(
                  RetriesExhaustedWithDetailsException.class, () -> table.batch(actions, results));
          equal(3, error.getNumExceptions());
          equal(NoSuchColumnFamilyException.class, results[1].getClass());
          holds(results[3] instanceof DoNotRetryIOException, results[3]);
          equal(NoSuchColumnFamilyException.class, results[4].getClass());
          equal("f:a=some-text", cells(results[5]));
          equal("1 | 3 | some-text", values(scan(table, range("some-", "some."))));
        });
  }

  /** A call that is made again with its nonce is what a retry looks like to the server. */
  private static void addNonces() {
    NonceGenerator random = PerClientRandomNonceGenerator.get();
    ConnectionUtils.injectNonceGeneratorForTesting(
        (ClusterConnection) connection,
        new NonceGenerator() {
          public long getNonceGroup() {
            return random.getNonceGroup();
          }

          public long newNonce() {
            return FIXED_NONCE.get() == null ? random.newNonce() : FIXED_NONCE.get();
          }
        });
    onTable(
        "a nonce applies once",
        table -> {
          byte[] row = b("nonce");
          Increment increment = new Increment(row).addColumn(F, N, 1);
          CheckAndMutate conditional = when("nonce").ifNotExists(G, N).build(increment);
          List<Source<Object>> forms =
              List.of(
                  () -> table.increment(increment),
                  () -> table.mutateRow(RowMutations.of(List.of(increment))),
                  () -> table.checkAndMutate(conditional).getResult(),
                  () -> {
                    Object[] results = new Object[1];
                    table.batch(List.of(increment), results);
                    return results[0];
                  });
          long count = 0;
          for (Source<Object> form : forms) {
            FIXED_NONCE.set(++count);
            equal(count, counter(form.get()));
            equal(count, counter(form.get()));
          }
          equal(count, counter(table.get(new Get(row))));
          FIXED_NONCE.set(-1L);
          equal("g:a=x", cells(table.append(new Append(row).addColumn(G, A, b("x")))));
          equal("g:a=x", cells(table.append(new Append(row).addColumn(G, A, b("x")))));
        });
  }

  private static void addBufferedMutator() {
    check(
        "BufferedMutator: more than its buffer holds",
        () -> {
          Table table = create("buffered", "1000", "2000");
          try (BufferedMutator mutator = connection.getBufferedMutator(table.getName())) {
            for (int i = 0; i < 3000; i++) {
              mutator.mutate(
                  new Put(b("%04d".formatted(i))).addColumn(F, A, new byte[1000 + i % 7]));
            }
            mutator.flush();
            mutator.mutate(new Delete(b("2999")));
          }
          List<Result> rows = scan(table, new Scan());
          equal(2999, rows.size());
          for (int i = 0; i < rows.size(); i++) {
            equal("%04d".formatted(i), text(rows.get(i).getRow()));
            equal(1000 + i % 7, rows.get(i).getValue(F, A).length);
          }
        });
    check(
        "BufferedMutator: its listener hears of a failure",
        () -> {
          List<String> failed = new CopyOnWriteArrayList<>();
          BufferedMutatorParams parameters =
              new BufferedMutatorParams(TABLE.get())
                  .listener((error, mutator) -> failed.add(text(error.getRow(0).getRow())));
          try (BufferedMutator mutator = connection.getBufferedMutator(parameters)) {
            mutator.mutate(List.of(put("heard-bad", "x:a=1"), put("heard-good", "f:a=1")));
          }
          equal(List.of("heard-bad"), failed);
          equal(
              "heard-good", keys(scan(connection.getTable(TABLE.get()), range("heard", "hearz"))));
        });
  }
}
