import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.ClusterMetrics;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.RegionMetrics;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.Size;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.AsyncAdmin;
import org.apache.hadoop.hbase.client.BalanceRequest;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptor;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.CompactionState;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.RegionLocator;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.SnapshotDescription;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.io.encoding.DataBlockEncoding;
import org.apache.hadoop.hbase.regionserver.BloomType;
import org.apache.hadoop.hbase.snapshot.SnapshotDoesNotExistException;

/** The blocking Admin, and the lookup of regions. Each check has its own tables. */
final class TourAdmin extends Tour {
  static void add() {
    addTables();
    addRegions();
    addFiles();
    addSnapshots();
    addCluster();
  }

  private static String names(TableName[] tables) {
    return Stream.of(tables).map(TableName::toString).collect(Collectors.joining(" "));
  }

  private static String all(Table table) throws IOException {
    return values(scan(table, new Scan()));
  }

  private static void addTables() {
    check(
        "Admin: a table's life",
        () -> {
          TableName name = name("life");
          equal(false, admin.tableExists(name));
          Table table = fill(create("life"), "a");
          equal(true, admin.tableExists(name));
          equal(true, admin.isTableEnabled(name));
          equal(true, admin.isTableAvailable(name));
          equal("life", names(admin.listTableNames(Pattern.compile("li.e"))));
          holds(List.of(admin.listTableNames()).contains(name), "it is not listed");
          equal("f g", families(admin.listTableDescriptors(Pattern.compile("life")).get(0)));
          equal("f g", families(admin.listTableDescriptors(List.of(name)).get(0)));
          admin.disableTable(name);
          equal(true, admin.isTableDisabled(name));
          equal(false, admin.isTableEnabled(name));
          holds(admin.listTableNamesByState(false).contains(name), "it is not listed as disabled");
          admin.enableTable(name);
          equal("a", all(table));
          admin.disableTable(name);
          admin.deleteTable(name);
          equal(false, admin.tableExists(name));
          // The client still has the old region in its cache.
          equal("b", all(fill(create("life"), "b")));
        });
    check(
        "Admin: a schema comes back",
        () -> {
          ColumnFamilyDescriptor family =
              ColumnFamilyDescriptorBuilder.newBuilder(F)
                  .setMaxVersions(5)
                  .setMinVersions(2)
                  .setTimeToLive(86_400)
                  .setBlocksize(8192)
                  .setBloomFilterType(BloomType.ROWCOL)
                  .setInMemory(true)
                  .build();
          admin.createTable(
              TableDescriptorBuilder.newBuilder(name("schema"))
                  .setColumnFamily(family)
                  .setMaxFileSize(1L << 30)
                  .setDurability(Durability.ASYNC_WAL)
                  .setSplitEnabled(false)
                  .build());
          TableDescriptor table = admin.getDescriptor(name("schema"));
          ColumnFamilyDescriptor f = table.getColumnFamily(F);
          equal(
              List.of(1L << 30, Durability.ASYNC_WAL, false),
              List.of(table.getMaxFileSize(), table.getDurability(), table.isSplitEnabled()));
          equal(
              List.of(5, 2, 86_400, 8192, BloomType.ROWCOL, true),
              List.of(
                  f.getMaxVersions(),
                  f.getMinVersions(),
                  f.getTimeToLive(),
                  f.getBlocksize(),
                  f.getBloomFilterType(),
                  f.isInMemory()));
          admin.cloneTableSchema(name("schema"), name("schema_copy"), false);
          equal(f, connection.getTable(name("schema_copy")).getDescriptor().getColumnFamily(F));
        });
    check(
        "Admin: a schema that is tuned for HBase",
        () -> {
          ColumnFamilyDescriptor family =
              ColumnFamilyDescriptorBuilder.newBuilder(F)
                  .setCompressionType(Compression.Algorithm.GZ)
                  .setDataBlockEncoding(DataBlockEncoding.FAST_DIFF)
                  .setBlockCacheEnabled(false)
                  .setPrefetchBlocksOnOpen(true)
                  .setScope(1)
                  .build();
          admin.createTable(
              TableDescriptorBuilder.newBuilder(name("tuned"))
                  .setColumnFamily(family)
                  .setMemStoreFlushSize(256L << 20)
                  .setValue("owner", "ines")
                  .setRegionSplitPolicyClassName(
                      "org.apache.hadoop.hbase.regionserver.ConstantSizeRegionSplitPolicy")
                  .build());
          equal("a", all(fill(connection.getTable(name("tuned")), "a")));
        });
    check(
        "Admin: families",
        () -> {
          Table table = create("families");
          TableName name = table.getName();
          admin.addColumnFamily(name, ColumnFamilyDescriptorBuilder.of("h"));
          admin.modifyColumnFamily(
              name, ColumnFamilyDescriptorBuilder.newBuilder(G).setMaxVersions(2).build());
          table.put(put("r", "f:a@1=v g:a@1=w g:a@2=x g:a@3=y h:a@1=z"));
          admin.deleteColumnFamily(name, F);
          equal("g h", families(admin.getDescriptor(name)));
          equal("g:a@3=y g:a@2=x h:a@1=z", versions(table.get(get("r").readAllVersions())));
          admin.modifyTable(
              TableDescriptorBuilder.newBuilder(admin.getDescriptor(name))
                  .removeColumnFamily(G)
                  .setColumnFamily(ColumnFamilyDescriptorBuilder.of("i"))
                  .setMaxFileSize(1L << 31)
                  .build());
          equal("h i", families(admin.getDescriptor(name)));
          equal(1L << 31, admin.getDescriptor(name).getMaxFileSize());
          equal("h:a=z", cells(table.get(get("r"))));
        });
    check(
        "Admin: truncate",
        () -> {
          Table table = create("truncated", "m");
          for (boolean keepsSplits : List.of(true, false)) {
            fill(table, "a z");
            admin.disableTable(table.getName());
            admin.truncateTable(table.getName(), keepsSplits);
            equal(keepsSplits ? "-m m-" : "-", bounds(admin.getRegions(table.getName())));
            equal("", all(table));
          }
        });
    check(
        "Admin: namespaces",
        () -> {
          admin.createNamespace(
              NamespaceDescriptor.create("sea").addConfiguration("k", "1").build());
          equal(Map.of("k", "1"), admin.getNamespaceDescriptor("sea").getConfiguration());
          admin.modifyNamespace(
              NamespaceDescriptor.create("sea").addConfiguration("j", "2").build());
          equal(Map.of("j", "2"), admin.getNamespaceDescriptor("sea").getConfiguration());
          List<String> listed = List.of(admin.listNamespaces());
          holds(listed.containsAll(List.of("default", "hbase", "sea")), listed);
          holds(
              Stream.of(admin.listNamespaceDescriptors())
                  .anyMatch(it -> it.getName().equals("sea")),
              "not listed");
          Table table = fill(create("sea:whales", "m"), "a z");
          equal("a | z", all(table));
          equal("sea:whales", names(admin.listTableNamesByNamespace("sea")));
          equal("f g", families(admin.listTableDescriptorsByNamespace(b("sea")).get(0)));
          fails(DoNotRetryIOException.class, () -> admin.deleteNamespace("sea"));
          admin.disableTable(table.getName());
          admin.deleteTable(table.getName());
          admin.deleteNamespace("sea");
          equal(false, List.of(admin.listNamespaces()).contains("sea"));
        });
  }

  private static void addRegions() {
    check(
        "Admin: region lookup",
        () -> {
          // Keys with a comma, or with bytes below it, sort in hbase:meta unlike bytes.
          TableName name = create("lookup", "a", "a b", "a,b", "m").getName();
          equal("-a a b-a,b a,b-m a-a b m-", bounds(admin.getRegions(name)));
          RegionLocator locator = connection.getRegionLocator(name);
          equal(
              List.of("", "a", "a b", "a,b", "m"),
              Stream.of(locator.getStartKeys()).map(Cells::text).toList());
          Map<String, String> homes =
              Map.of(
                  "", "-a", "a", "a-a b", "a\\x00", "a-a b", "a b", "a b-a,b", "a,", "a b-a,b",
                  "a,b,c", "a,b-m", "m", "m-", "\\xFF", "m-");
          for (String row : homes.keySet()) {
            equal(homes.get(row), bounds(locator.getRegionLocation(b(row), true).getRegion()));
          }
          HRegionLocation last = locator.getAllRegionLocations().get(4);
          holds(
              admin.getRegions(last.getServerName()).contains(last.getRegion()),
              "its server lacks it");
        });
    check(
        "Admin: evenly split",
        () -> {
          admin.createTable(schema("even").build(), b("a"), b("e"), 4);
          equal("-a a-c c-e e-", bounds(admin.getRegions(name("even"))));
        });
    check(
        "Admin: split at a key",
        () -> {
          Table table = fill(create("split"), "a m z");
          admin.split(table.getName(), b("m"));
          eventually("-m m-", () -> bounds(admin.getRegions(table.getName())));
          equal("a | b | m | y | z", all(fill(table, "b y")));
        });
    check(
        "Admin: split in the middle",
        () -> {
          Table table = create("halved");
          table.put(
              IntStream.range(100, 400)
                  .mapToObj(i -> put("" + i, "f:a=" + "x".repeat(1000)))
                  .toList());
          admin.flush(table.getName());
          admin.splitRegionAsync(admin.getRegions(table.getName()).get(0).getRegionName()).get();
          eventually(2, () -> admin.getRegions(table.getName()).size());
          int middle =
              Integer.parseInt(text(admin.getRegions(table.getName()).get(1).getStartKey()));
          holds(150 < middle && middle < 350, middle);
          equal(300, scan(table, new Scan()).size());
        });
    check(
        "Admin: merge, under an open scan",
        () -> {
          Table table = fill(create("merged", "g", "p"), "a b c h q");
          List<RegionInfo> regions = admin.getRegions(table.getName());
          byte[][] two = {regions.get(0).getEncodedNameAsBytes(), regions.get(1).getRegionName()};
          try (ResultScanner scanner = table.getScanner(new Scan().setCaching(1))) {
            equal("a", text(scanner.next().getRow()));
            admin.mergeRegionsAsync(two, false).get();
            equal("-p p-", bounds(admin.getRegions(table.getName())));
            equal("b c h q", keys(List.of(scanner.next(9))));
          }
        });
  }

  private static int files(TableName name) throws IOException {
    ServerName server = connection.getRegionLocator(name).getRegionLocation(A).getServerName();
    return admin.getRegionMetrics(server, name).stream()
        .mapToInt(RegionMetrics::getStoreFileCount)
        .sum();
  }

  private static void addFiles() {
    check(
        "Admin: flush and compact a table",
        () -> {
          Table table = create("flushed");
          TableName name = table.getName();
          equal(0, files(fill(table, "a").getName()));
          admin.flush(name);
          equal(1, files(name));
          admin.flush(fill(table, "b").getName(), F);
          equal(2, files(name));
          admin.majorCompact(name);
          eventually(1, () -> files(name));
          admin.compact(name);
          eventually(CompactionState.NONE, () -> admin.getCompactionState(name));
          equal("a | b", all(table));
        });
    check(
        "Admin: flush and compact a region",
        () -> {
          Table table = create("flushed_region");
          byte[] region = admin.getRegions(table.getName()).get(0).getRegionName();
          for (String row : List.of("a", "b")) {
            fill(table, row);
            admin.flushRegion(region);
          }
          equal(2, files(table.getName()));
          admin.majorCompactRegion(region, F);
          eventually(1, () -> files(table.getName()));
          admin.compactRegion(region);
          eventually(CompactionState.NONE, () -> admin.getCompactionStateForRegion(region));
          equal("a | b", all(table));
        });
  }

  private static void addSnapshots() {
    check(
        "Admin: snapshots",
        () -> {
          Table table = fill(create("pictured", "m"), "a z");
          admin.snapshot("picture", table.getName());
          fill(table, "later");
          List<SnapshotDescription> listed = admin.listSnapshots(Pattern.compile("picture"));
          equal(
              List.of(table.getName()),
              listed.stream().map(SnapshotDescription::getTableName).toList());
          admin.cloneSnapshot("picture", name("cloned"));
          equal("a | z", all(connection.getTable(name("cloned"))));
          equal("-m m-", bounds(admin.getRegions(name("cloned"))));
          admin.disableTable(table.getName());
          admin.restoreSnapshot("picture");
          admin.enableTable(table.getName());
          equal("a | z", all(table));
          admin.deleteSnapshot("picture");
          equal(List.of(), admin.listSnapshots(Pattern.compile("picture")));
          fails(SnapshotDoesNotExistException.class, () -> admin.deleteSnapshot("picture"));
        });
  }

  private static void addCluster() {
    check(
        "Admin: metrics",
        () -> {
          Table table = create("measured");
          table.put(new Put(A).addColumn(F, A, new byte[3 << 20]));
          HRegionLocation home = connection.getRegionLocator(table.getName()).getRegionLocation(A);
          ServerName server = home.getServerName();
          ClusterMetrics cluster = admin.getClusterMetrics();
          equal(Set.of(server), cluster.getLiveServerMetrics().keySet());
          equal(List.of(), cluster.getDeadServerNames());
          equal(List.of(server), List.copyOf(admin.getRegionServers()));
          equal(admin.getMaster(), cluster.getMasterName());
          equal(connection.getClusterId(), cluster.getClusterId());
          holds(cluster.getHBaseVersion().startsWith("2."), cluster.getHBaseVersion());
          byte[] region = home.getRegion().getRegionName();
          eventually(
              true,
              () ->
                  admin
                      .getClusterMetrics()
                      .getLiveServerMetrics()
                      .get(server)
                      .getRegionMetrics()
                      .containsKey(region));
          RegionMetrics metrics = admin.getRegionMetrics(server, table.getName()).get(0);
          equal(region, metrics.getRegionName());
          double megabytes = metrics.getMemStoreSize().get(Size.Unit.MEGABYTE);
          holds(3 <= megabytes && megabytes <= 4, megabytes);
        });
    check(
        "Admin: metrics and lists while tables come and go",
        () -> {
          ServerName server = admin.getRegionServers().iterator().next();
          Table steady = create("steady");
          RegionInfo region = admin.getRegions(steady.getName()).get(0);
          TableName name = name("fleeting");
          AsyncAdmin other = async.getAdmin();
          CompletableFuture<Void> churn = CompletableFuture.completedFuture(null);
          for (int i = 0; i < 8; i++) {
            churn =
                churn
                    .thenCompose(it -> other.createTable(schema("fleeting").build()))
                    .thenCompose(it -> other.disableTable(name))
                    .thenCompose(it -> other.deleteTable(name));
          }
          while (!churn.isDone()) {
            equal(Set.of(server), admin.getClusterMetrics().getLiveServerMetrics().keySet());
            holds(!admin.getRegionMetrics(server).isEmpty(), "no region has metrics");
            holds(admin.getRegions(server).contains(region), "a region is not listed");
            holds(
                List.of(admin.listTableNames()).contains(steady.getName()),
                "a table is not listed");
          }
          churn.get();
        });
    check(
        "Admin: the balancer",
        () -> {
          equal(true, admin.balancerSwitch(false, true));
          equal(false, admin.isBalancerEnabled());
          equal(false, admin.balancerSwitch(true, false));
          equal(true, admin.isBalancerEnabled());
          equal(0, admin.balance(BalanceRequest.defaultInstance()).getMovesExecuted());
        });
  }
}
