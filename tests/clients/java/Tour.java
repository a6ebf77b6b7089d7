import java.io.IOException;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * Every call that Minke takes from HBase's Java client, with its expected result.
 *
 * <p>Arguments: {@code minke} or {@code hbase}, and a pattern for the names of the checks to run.
 * HBase passes all of them, but those of what Minke alone refuses or promises.
 */
class Tour extends Cells {
  static boolean isMinke;
  static Connection connection;
  static AsyncConnection async;
  static Admin admin;

  public static void main(String[] arguments) throws Exception {
    isMinke = arguments[0].equals("minke");
    connect();
    TourAdmin.add();
    TourAsync.add();
    TourScans.add();
    TourWrites.add();
    TourFilters.add();
    TourAggregates.add();
    TourErrors.add();
    TourConnections.add();
    System.exit(runChecks(arguments[1]));
  }

  static void connect() throws Exception {
    connection = ConnectionFactory.createConnection();
    async = ConnectionFactory.createAsyncConnection().get();
    admin = connection.getAdmin();
  }

  static void checkMinke(String name, Action action) {
    if (isMinke) {
      check(name, action);
    }
  }

  static TableName name(String name) {
    return TableName.valueOf(name);
  }

  /** The family f keeps three versions, and g one. */
  static TableDescriptorBuilder schema(String name) {
    return TableDescriptorBuilder.newBuilder(name(name))
        .setColumnFamily(ColumnFamilyDescriptorBuilder.newBuilder(F).setMaxVersions(3).build())
        .setColumnFamily(ColumnFamilyDescriptorBuilder.of(G));
  }

  static Table create(String name, String... splits) throws IOException {
    if (splits.length == 0) {
      admin.createTable(schema(name).build());
    } else {
      admin.createTable(schema(name).build(), Bytes.toByteArrays(splits));
    }
    return connection.getTable(name(name));
  }

  /** A row for each key, whose f:a is that key. */
  static Table fill(Table table, String keys) throws IOException {
    table.put(Stream.of(keys.split(" ")).map(key -> put(key, "f:a=" + key)).toList());
    return table;
  }

  static Scan range(String start, String stop) {
    return new Scan().withStartRow(b(start)).withStopRow(b(stop));
  }

  static String bounds(RegionInfo region) {
    return text(region.getStartKey()) + "-" + text(region.getEndKey());
  }

  static String bounds(List<RegionInfo> regions) {
    return regions.stream().map(Tour::bounds).sorted().collect(Collectors.joining(" "));
  }

  static String families(TableDescriptor table) {
    return table.getColumnFamilyNames().stream().map(Cells::text).collect(Collectors.joining(" "));
  }

  /** The defaults, with these names and values over them. */
  static Configuration settings(String... pairs) {
    Configuration settings = HBaseConfiguration.create();
    for (int i = 0; i < pairs.length; i += 2) {
      settings.set(pairs[i], pairs[i + 1]);
    }
    return settings;
  }
}
