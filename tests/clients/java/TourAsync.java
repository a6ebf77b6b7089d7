import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.TableExistsException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotDisabledException;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.AdvancedScanResultConsumer;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.AsyncAdmin;
import org.apache.hadoop.hbase.client.AsyncBufferedMutator;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.CheckAndMutateResult;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.CompactionState;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;

/** The async client, which finds regions and waits for procedures in ways of its own. */
final class TourAsync extends Tour {
  private static final Source<AsyncTable<AdvancedScanResultConsumer>> TABLE =
      once(
          () -> {
            async
                .getAdmin()
                .createTable(schema("async").build(), new byte[][] {b("g"), b("s2")})
                .get();
            return async.getTable(name("async"));
          });

  static void add() {
    addTable();
    addAdmin();
  }

  private static void addTable() {
    check(
        "AsyncTable: single calls",
        () -> {
          var table = TABLE.get();
          byte[] row = b("one");
          table.put(put("one", "f:a=1 g:a=2")).get();
          equal("f:a=1 g:a=2", cells(table.get(get("one")).get()));
          equal("f:a=1!", cells(table.append(new Append(row).addColumn(F, A, b("!"))).get()));
          equal(3L, table.incrementColumnValue(row, F, N, 3).get());
          CheckAndMutate drop =
              CheckAndMutate.newBuilder(row)
                  .ifEquals(G, A, b("2"))
                  .build(new Delete(row).addFamily(G));
          equal(true, table.checkAndMutate(drop).get().isSuccess());
          equal(false, table.checkAndMutate(drop).get().isSuccess());
          RowMutations group =
              RowMutations.of(List.of(put("one", "g:b=4"), new Increment(row).addColumn(F, N, 1)));
          equal(4L, counter(table.mutateRow(group).get()));
          equal(true, table.exists(get("one")).get());
          table.delete(new Delete(row)).get();
          equal(false, table.exists(get("one")).get());
        });
    check(
        "AsyncTable: many calls in flight",
        () -> {
          var table = TABLE.get();
          var calls =
              IntStream.range(0, 200)
                  .mapToObj(i -> table.incrementColumnValue(b("many"), F, N, 1))
                  .toList();
          equal(
              IntStream.rangeClosed(1, 200).boxed().toList(),
              calls.stream().map(it -> it.join().intValue()).sorted().toList());
        });
    check(
        "AsyncTable: batches",
        () -> {
          var table = TABLE.get();
          table.putAll(List.of(put("a-all", "f:a=1"), put("z-all", "f:a=2"))).get();
          equal(
              "2 |  | 1",
              values(table.getAll(List.of(get("z-all"), get("h-all"), get("a-all"))).get()));
          List<CompletableFuture<Object>> results =
              table.batch(
                  List.of(
                      put("a-bad", "x:a=1"),
                      new Increment(b("a-count")).addColumn(F, N, 2),
                      CheckAndMutate.newBuilder(b("a-all"))
                          .ifNotExists(F, A)
                          .build(put("a-all", "f:a=3")),
                      RowMutations.of(List.of(put("z-all", "g:a=4")))));
          fails(NoSuchColumnFamilyException.class, results.get(0)::get);
          equal(2L, counter(results.get(1).get()));
          equal(false, ((CheckAndMutateResult) results.get(2).get()).isSuccess());
          results.get(3).get();
          table.deleteAll(List.of(new Delete(b("a-all")))).get();
          equal(
              List.of(false, true),
              table.existsAll(List.of(get("a-all"), get("z-all").addFamily(G))).get());
        });
    check(
        "AsyncTable: its buffered mutator, and scans",
        () -> {
          var table = TABLE.get();
          try (AsyncBufferedMutator mutator = async.getBufferedMutator(table.getName())) {
            var writes =
                mutator.mutate(Stream.of("s1", "s2", "s3").map(it -> put(it, "f:a=1")).toList());
            mutator.flush();
            writes.forEach(CompletableFuture::join);
          }
          equal("s1 s2 s3", keys(table.scanAll(range("s", "t").setCaching(1)).get()));
          equal("s3 s2 s1", keys(table.scanAll(range("t", "s").setReversed(true)).get()));
          equal("s1 s2", keys(table.scanAll(range("s", "t").setLimit(2)).get()));
          try (ResultScanner scanner = table.getScanner(range("s2", "t"))) {
            equal("s2 s3", keys(List.of(scanner.next(9))));
          }
        });
    check(
        "AsyncTable: reversed from the end, with nothing cached",
        () -> {
          TableName name = fill(create("async_reversed", "g", "p"), "a h q").getName();
          equal("q h a", keys(async.getTable(name).scanAll(new Scan().setReversed(true)).get()));
        });
  }

  private static void addAdmin() {
    AsyncAdmin admin = async.getAdmin();
    check(
        "AsyncAdmin: namespaces, tables and families",
        () -> {
          TableName name = name("sky:birds");
          admin.createNamespace(NamespaceDescriptor.create("sky").build()).get();
          admin
              .modifyNamespace(NamespaceDescriptor.create("sky").addConfiguration("k", "1").build())
              .get();
          equal("1", admin.getNamespaceDescriptor("sky").get().getConfigurationValue("k"));
          equal(false, admin.tableExists(name).get());
          admin.createTable(schema("sky:birds").build()).get();
          equal(true, admin.tableExists(name).get());
          equal(true, admin.isTableEnabled(name).get());
          equal(true, admin.isTableAvailable(name).get());
          equal(List.of(name), admin.listTableNamesByNamespace("sky").get());
          equal(List.of(name), admin.listTableNames(Pattern.compile("sky:.*"), false).get());
          admin.addColumnFamily(name, ColumnFamilyDescriptorBuilder.of("h")).get();
          admin.modifyColumnFamily(name, ColumnFamilyDescriptorBuilder.of(F)).get();
          admin.deleteColumnFamily(name, G).get();
          TableDescriptor table = admin.getDescriptor(name).get();
          equal("f h", families(table));
          equal(1, table.getColumnFamily(F).getMaxVersions());
          admin.modifyTable(schema("sky:birds").build()).get();
          equal("f g", families(admin.getDescriptor(name).get()));
          async.getTable(name).put(put("a", "g:a=1")).get();
          admin.disableTable(name).get();
          equal(true, admin.isTableDisabled(name).get());
          admin.truncateTable(name, false).get();
          equal(false, async.getTable(name).exists(get("a")).get());
          admin.disableTable(name).get();
          admin.deleteTable(name).get();
          admin.deleteNamespace("sky").get();
          equal(false, admin.listNamespaces().get().contains("sky"));
        });
    check(
        "AsyncAdmin: flush, compact and metrics",
        () -> {
          Table table = create("async_files");
          TableName name = table.getName();
          HRegionLocation home = async.getRegionLocator(name).getRegionLocation(A).get();
          Source<Integer> files =
              () ->
                  admin
                      .getRegionMetrics(home.getServerName(), name)
                      .get()
                      .get(0)
                      .getStoreFileCount();
          admin.flush(fill(table, "a").getName()).get();
          fill(table, "b");
          admin.flushRegion(home.getRegion().getEncodedNameAsBytes()).get();
          equal(2, files.get());
          admin.majorCompact(name).get();
          eventually(1, files);
          eventually(CompactionState.NONE, () -> admin.getCompactionState(name).get());
          equal(
              Set.of(home.getServerName()),
              admin.getClusterMetrics().get().getLiveServerMetrics().keySet());
        });
    check(
        "AsyncAdmin: split and merge",
        () -> {
          TableName name = fill(create("async_regions", "g", "p"), "a h q z").getName();
          List<RegionInfo> regions = admin.getRegions(name).get();
          admin
              .mergeRegions(
                  List.of(regions.get(0).getRegionName(), regions.get(1).getRegionName()), false)
              .get();
          admin.split(name, b("t")).get();
          eventually("-p p-t t-", () -> bounds(admin.getRegions(name).get()));
          equal(
              "p-t",
              bounds(
                  async.getRegionLocator(name).getRegionLocation(b("q"), true).get().getRegion()));
          equal("a h q z", keys(async.getTable(name).scanAll(new Scan()).get()));
        });
    check(
        "AsyncAdmin: snapshots",
        () -> {
          Table table = fill(create("async_pictured"), "a");
          admin.snapshot("sketch", table.getName()).get();
          equal(1, admin.listSnapshots(Pattern.compile("sketch")).get().size());
          fill(table, "later");
          admin.cloneSnapshot("sketch", name("async_cloned")).get();
          admin.disableTable(table.getName()).get();
          admin.restoreSnapshot("sketch").get();
          admin.enableTable(table.getName()).get();
          for (TableName name : List.of(table.getName(), name("async_cloned"))) {
            equal("a", keys(async.getTable(name).scanAll(new Scan()).get()));
          }
          admin.deleteSnapshot("sketch").get();
          equal(List.of(), admin.listSnapshots(Pattern.compile("sketch")).get());
        });
    check(
        "AsyncAdmin: errors",
        () -> {
          TableName name = TABLE.get().getName();
          fails(TableExistsException.class, () -> admin.createTable(schema("async").build()).get());
          fails(TableNotDisabledException.class, () -> admin.deleteTable(name).get());
          fails(TableNotFoundException.class, () -> admin.disableTable(name("absent")).get());
          fails(
              TableNotFoundException.class,
              () -> async.getTable(name("absent")).get(get("a")).get());
        });
  }
}
