import java.io.IOException;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.Vector;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.PageFilter;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.ByteArrayByteIterator;
import site.ycsb.ByteIterator;
import site.ycsb.DB;
import site.ycsb.DBException;
import site.ycsb.Status;

/**
 * YCSB over HBase's Java client. It makes the calls of YCSB's own HBase binding: a Get, Put or
 * Delete for a record, and a Scan with a FilterList.
 *
 * <p>Properties: {@code columnfamily}, {@code durability} (a name of {@link Durability}) and {@code
 * clientbuffering}, {@code hbase.usepagefilter}, and {@code zookeeperport} to choose among servers.
 */
public final class YcsbBinding extends DB {
  private interface Call {
    Status run() throws IOException;
  }

  /** YCSB makes an instance for each thread, and exits when they are done. */
  private static final Map<String, Connection> CONNECTIONS = new HashMap<>();

  private Table table;
  private BufferedMutator buffer;
  private byte[] family;
  private Durability durability;
  private boolean usesPageFilter;

  static synchronized Connection connection(Properties properties) throws IOException {
    String port = properties.getProperty("zookeeperport");
    if (!CONNECTIONS.containsKey(port)) {
      Configuration settings = HBaseConfiguration.create();
      if (port != null) {
        settings.set("hbase.zookeeper.property.clientPort", port);
      }
      CONNECTIONS.put(port, ConnectionFactory.createConnection(settings));
    }
    return CONNECTIONS.get(port);
  }

  static synchronized void disconnect(Properties properties) throws IOException {
    CONNECTIONS.remove(properties.getProperty("zookeeperport")).close();
  }

  @Override
  public void init() throws DBException {
    Properties properties = getProperties();
    family = Bytes.toBytes(properties.getProperty("columnfamily", "family"));
    durability = Durability.valueOf(properties.getProperty("durability", "USE_DEFAULT"));
    usesPageFilter = Boolean.parseBoolean(properties.getProperty("hbase.usepagefilter", "true"));
    TableName name = TableName.valueOf(properties.getProperty("table", "usertable"));
    try (Admin admin = connection(properties).getAdmin()) {
      if (!admin.tableExists(name)) {
        throw new DBException("there is no table " + name);
      }
      table = connection(properties).getTable(name);
      if (Boolean.parseBoolean(properties.getProperty("clientbuffering"))) {
        buffer = connection(properties).getBufferedMutator(name);
      }
    } catch (IOException error) {
      throw new DBException(error);
    }
  }

  @Override
  public void cleanup() throws DBException {
    try {
      if (buffer != null) {
        buffer.close();
      }
    } catch (IOException error) {
      throw new DBException(error);
    }
  }

  private static Status status(Call call) {
    try {
      return call.run();
    } catch (IOException error) {
      System.err.println(error);
      return Status.ERROR;
    }
  }

  private static <M extends Map<String, ByteIterator>> M fields(Result row, M fields) {
    for (Cell cell : row.rawCells()) {
      fields.put(
          Bytes.toString(CellUtil.cloneQualifier(cell)),
          new ByteArrayByteIterator(CellUtil.cloneValue(cell)));
    }
    return fields;
  }

  @Override
  public Status read(
      String tableName, String key, Set<String> wanted, Map<String, ByteIterator> found) {
    Get get = new Get(Bytes.toBytes(key));
    if (wanted == null) {
      get.addFamily(family);
    } else {
      wanted.forEach(field -> get.addColumn(family, Bytes.toBytes(field)));
    }
    return status(() -> fields(table.get(get), found).isEmpty() ? Status.NOT_FOUND : Status.OK);
  }

  @Override
  public Status scan(
      String tableName,
      String start,
      int count,
      Set<String> wanted,
      Vector<HashMap<String, ByteIterator>> found) {
    Scan scan = new Scan().withStartRow(Bytes.toBytes(start)).setCaching(count);
    scan.setFilter(usesPageFilter ? new FilterList(new PageFilter(count)) : new FilterList());
    if (wanted == null) {
      scan.addFamily(family);
    } else {
      wanted.forEach(field -> scan.addColumn(family, Bytes.toBytes(field)));
    }
    return status(
        () -> {
          try (ResultScanner scanner = table.getScanner(scan)) {
            Result[] rows = scanner.next(count);
            for (Result row : rows) {
              found.add(fields(row, new HashMap<>()));
            }
            // YCSB starts each scan at a record that it has written, and checks nothing of the
            // result.
            return rows.length > 0 && Bytes.toString(rows[0].getRow()).equals(start)
                ? Status.OK
                : Status.NOT_FOUND;
          }
        });
  }

  @Override
  public Status update(String tableName, String key, Map<String, ByteIterator> values) {
    Put put = new Put(Bytes.toBytes(key)).setDurability(durability);
    values.forEach((field, value) -> put.addColumn(family, Bytes.toBytes(field), value.toArray()));
    return status(
        () -> {
          if (buffer == null) {
            table.put(put);
          } else {
            buffer.mutate(put);
          }
          return Status.OK;
        });
  }

  @Override
  public Status insert(String tableName, String key, Map<String, ByteIterator> values) {
    return update(tableName, key, values);
  }

  @Override
  public Status delete(String tableName, String key) {
    return status(
        () -> {
          table.delete(new Delete(Bytes.toBytes(key)).setDurability(durability));
          return Status.OK;
        });
  }
}
