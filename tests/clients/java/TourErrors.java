import static org.apache.hadoop.hbase.CompareOperator.EQUAL;

import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.DoNotRetryIOException;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.InvalidFamilyOperationException;
import org.apache.hadoop.hbase.KeepDeletedCells;
import org.apache.hadoop.hbase.MetaTableAccessor;
import org.apache.hadoop.hbase.NamespaceDescriptor;
import org.apache.hadoop.hbase.NamespaceExistException;
import org.apache.hadoop.hbase.NamespaceNotFoundException;
import org.apache.hadoop.hbase.NotServingRegionException;
import org.apache.hadoop.hbase.RegionTooBusyException;
import org.apache.hadoop.hbase.TableExistsException;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.TableNotDisabledException;
import org.apache.hadoop.hbase.TableNotEnabledException;
import org.apache.hadoop.hbase.TableNotFoundException;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterBase;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.KeyOnlyFilter;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.quotas.QuotaExceededException;
import org.apache.hadoop.hbase.regionserver.NoSuchColumnFamilyException;
import org.apache.hadoop.hbase.security.access.Permission;
import org.apache.hadoop.hbase.security.visibility.CellVisibility;

/** The classes of errors, hbase:meta, and what Minke refuses by name. */
final class TourErrors extends Tour {
  private static final Source<Table> TABLE = once(() -> fill(create("errors", "m"), "a"));

  /** No server has this class. */
  public static final class HomeMadeFilter extends FilterBase {}

  static void add() {
    addClasses();
    addRetries();
    addMeta();
    addRefusals();
  }

  private static void raises(Class<? extends IOException> expected, String name, Action action) {
    check(
        "Error: " + name,
        () -> {
          TABLE.get();
          fails(expected, action);
        });
  }

  private static void addClasses() {
    TableName name = name("errors");
    TableName absent = name("absent");
    byte[] x = b("x");
    raises(
        TableNotFoundException.class,
        "get from no table",
        () -> connection.getTable(absent).get(get("a")));
    raises(TableNotFoundException.class, "describe no table", () -> admin.getDescriptor(absent));
    raises(TableNotFoundException.class, "disable no table", () -> admin.disableTable(absent));
    raises(TableNotFoundException.class, "drop no table", () -> admin.deleteTable(absent));
    raises(TableExistsException.class, "create twice", () -> create("errors"));
    raises(TableNotDisabledException.class, "drop an enabled table", () -> admin.deleteTable(name));
    raises(TableNotDisabledException.class, "enable twice", () -> admin.enableTable(name));
    raises(
        NoSuchColumnFamilyException.class,
        "get no family",
        () -> TABLE.get().get(get("a").addFamily(x)));
    raises(
        NoSuchColumnFamilyException.class,
        "put no family",
        () -> TABLE.get().put(put("a", "x:a=1")));
    raises(
        NoSuchColumnFamilyException.class,
        "scan no family",
        () -> scan(TABLE.get(), new Scan().addFamily(x)));
    raises(
        InvalidFamilyOperationException.class,
        "add a family twice",
        () -> admin.addColumnFamily(name, ColumnFamilyDescriptorBuilder.of(F)));
    raises(
        InvalidFamilyOperationException.class,
        "drop no family",
        () -> admin.deleteColumnFamily(name, x));
    raises(
        NamespaceNotFoundException.class,
        "describe no namespace",
        () -> admin.getNamespaceDescriptor("absent"));
    raises(NamespaceNotFoundException.class, "create in no namespace", () -> create("absent:t"));
    raises(
        NamespaceExistException.class,
        "create a namespace twice",
        () -> {
          admin.createNamespace(NamespaceDescriptor.create("twice").build());
          admin.createNamespace(NamespaceDescriptor.create("twice").build());
        });
    raises(
        DoNotRetryIOException.class,
        "increment text",
        () -> TABLE.get().incrementColumnValue(A, F, A, 1));
    check(
        "Error: a disabled table",
        () -> {
          Table table = fill(create("disabled"), "a");
          admin.disableTable(table.getName());
          fails(TableNotEnabledException.class, () -> admin.disableTable(table.getName()));
          fails(TableNotEnabledException.class, () -> table.get(get("a")));
          fails(TableNotEnabledException.class, () -> table.put(put("a", "f:a=1")));
        });
  }

  /** A connection that does not retry shows the errors that the default one gets past. */
  private static void addRetries() {
    Configuration once = settings("hbase.client.retries.number", "0");
    check(
        "Error: a region that has gone",
        () -> {
          Table table = fill(create("relocated", "m"), "a");
          try (Connection other = ConnectionFactory.createConnection(once)) {
            Table stale = other.getTable(table.getName());
            equal(true, stale.exists(get("a")));
            admin.disableTable(table.getName());
            admin.truncateTable(table.getName(), false);
            fails(NotServingRegionException.class, () -> stale.exists(get("a")));
          }
          equal(false, table.exists(get("a")));
        });
    checkMinke(
        "Error: quotas",
        () -> {
          admin.createNamespace(
              NamespaceDescriptor.create("slow")
                  .addConfiguration("minke.namespace.quota.maxrequests", "5")
                  .addConfiguration("hbase.namespace.quota.maxtables", "1")
                  .build());
          Table table = create("slow:first");
          fails(QuotaExceededException.class, () -> create("slow:second"));
          try (Connection other = ConnectionFactory.createConnection(once)) {
            Table hasty = other.getTable(table.getName());
            fails(
                RegionTooBusyException.class,
                () -> {
                  for (int i = 0; i < 1000; i++) {
                    hasty.get(get("a"));
                  }
                });
          }
          for (long count = 1; count <= 8; count++) {
            equal(count, table.incrementColumnValue(A, F, N, 1));
          }
        });
  }

  private static void addMeta() {
    check(
        "Meta: lists a table's regions and state",
        () -> {
          TableName name = TABLE.get().getName();
          Table meta = connection.getTable(TableName.META_TABLE_NAME);
          List<Result> rows =
              scan(meta, range("errors,,", "errors ,,").addFamily(HConstants.CATALOG_FAMILY));
          equal("-m m-", bounds(rows.stream().map(MetaTableAccessor::getRegionInfo).toList()));
          for (Result row : rows) {
            equal(MetaTableAccessor.getRegionInfo(row).getRegionName(), row.getRow());
            equal(
                "OPEN", text(row.getValue(HConstants.CATALOG_FAMILY, HConstants.STATE_QUALIFIER)));
            Get server =
                new Get(row.getRow())
                    .addColumn(HConstants.CATALOG_FAMILY, HConstants.SERVER_QUALIFIER);
            equal(
                "info:server=" + admin.getRegionServers().iterator().next().getAddress(),
                cells(meta.get(server)));
          }
          holds(
              keys(scan(meta, new Scan().setCaching(3))).contains("errors " + keys(rows)),
              "a whole scan lacks them");
          equal(true, MetaTableAccessor.getTableState(connection, name).isEnabled());
        });
    checkMinke(
        "Meta: is read-only",
        () -> {
          Table meta = connection.getTable(TableName.META_TABLE_NAME);
          byte[] region = admin.getRegions(TABLE.get().getName()).get(0).getRegionName();
          mentions(
              "hbase:meta",
              fails(DoNotRetryIOException.class, () -> meta.put(put("x,,1", "info:a=1"))));
          mentions(
              "hbase:meta",
              fails(DoNotRetryIOException.class, () -> meta.delete(new Delete(region))));
          Object[] results = new Object[1];
          fails(IOException.class, () -> meta.batch(List.of(new Delete(region)), results));
          holds(results[0] instanceof DoNotRetryIOException, results[0]);
          fails(DoNotRetryIOException.class, () -> admin.disableTable(TableName.META_TABLE_NAME));
          equal(true, meta.exists(new Get(region)));
        });
  }

  /** The client stops at the first such error, so it comes at once. */
  private static void refuses(String name, Action action) {
    checkMinke(
        "Refused: " + name, () -> mentions(name, fails(DoNotRetryIOException.class, action)));
  }

  private static void addRefusals() {
    Filter custom = new HomeMadeFilter();
    refuses("HomeMadeFilter", () -> TABLE.get().get(get("a").setFilter(custom)));
    refuses(
        "HomeMadeFilter", () -> scan(TABLE.get(), new Scan().setFilter(new FilterList(custom))));
    refuses(
        "HomeMadeFilter",
        () -> async.getTable(TABLE.get().getName()).scanAll(new Scan().setFilter(custom)).get());
    refuses("raw", () -> scan(TABLE.get(), new Scan().setRaw(true)));
    refuses(
        "visibility",
        () -> TABLE.get().put(put("b", "f:a=1").setCellVisibility(new CellVisibility("secret"))));
    refuses(
        "ACL",
        () ->
            TABLE
                .get()
                .put(put("b", "f:a=1").setACL("ines", new Permission(Permission.Action.READ))));
    refuses(
        "time range",
        () -> TABLE.get().increment(new Increment(A).addColumn(F, N, 1).setTimeRange(1, 2)));
    refuses(
        "time range",
        () ->
            TABLE
                .get()
                .get(get("a").setColumnFamilyTimeRange(F, 1, 2).setFilter(new KeyOnlyFilter())));
    refuses(
        "UTF-16",
        () -> {
          RegexStringComparator regex = new RegexStringComparator("a");
          regex.setCharset(StandardCharsets.UTF_16);
          TABLE.get().get(get("a").setFilter(new ValueFilter(EQUAL, regex)));
        });
    refuses(
        "KEEP_DELETED_CELLS",
        () ->
            admin.createTable(
                schema("kept")
                    .setColumnFamily(
                        ColumnFamilyDescriptorBuilder.newBuilder(A)
                            .setKeepDeletedCells(KeepDeletedCells.TRUE)
                            .build())
                    .build()));
    refuses(
        "org.example.Observer",
        () -> admin.createTable(schema("observed").setCoprocessor("org.example.Observer").build()));
    refuses(
        "KeyValueCodecWithTags",
        () -> {
          String codec = "org.apache.hadoop.hbase.codec.KeyValueCodecWithTags";
          ConnectionFactory.createConnection(settings("hbase.client.rpc.codec", codec))
              .getAdmin()
              .listTableNames();
        });
    refuses("ListReplicationPeers", () -> admin.listReplicationPeers());
    refuses("ListReplicationPeers", () -> async.getAdmin().listReplicationPeers().get());
    refuses(
        "compress cell blocks",
        () -> {
          String codec = "org.apache.hadoop.io.compress.GzipCodec";
          ConnectionFactory.createConnection(settings("hbase.client.rpc.compressor", codec))
              .getAdmin()
              .listTableNames();
        });
    refuses("RollWALWriter", () -> admin.rollWALWriter(admin.getMaster()));
  }
}
