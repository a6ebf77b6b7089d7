import java.io.IOException;
import java.util.Collection;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.MasterRegistry;
import org.apache.hadoop.hbase.client.RpcConnectionRegistry;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;

/** Ways to connect other than the default. */
@SuppressWarnings("deprecation")
final class TourConnections extends Tour {
  private static final String REGISTRY = "hbase.client.registry.impl";

  static void add() {
    works("RpcConnectionRegistry", TourConnections::throughRegistry);
    works(
        "MasterRegistry",
        () -> withoutZooKeeper(MasterRegistry.class, "hbase.masters", List.of(admin.getMaster())));
    works("inline_cells", () -> settings("hbase.client.default.rpc.codec", ""));
    works(
        "BlockingRpcClient",
        () -> settings("hbase.rpc.client.impl", "org.apache.hadoop.hbase.ipc.BlockingRpcClient"));
  }

  static Configuration throughRegistry() throws IOException {
    return withoutZooKeeper(
        RpcConnectionRegistry.class, "hbase.client.bootstrap.servers", admin.getRegionServers());
  }

  private static Configuration withoutZooKeeper(
      Class<?> registry, String key, Collection<ServerName> seeds) {
    String addresses =
        seeds.stream().map(it -> it.getAddress().toString()).collect(Collectors.joining(","));
    return settings(
        REGISTRY, registry.getName(), key, addresses, "zookeeper.znode.parent", "/absent");
  }

  private static void works(String name, Source<Configuration> settings) {
    check(
        "Connection: " + name,
        () -> {
          try (Connection other = ConnectionFactory.createConnection(settings.get())) {
            equal(connection.getClusterId(), other.getClusterId());
            other.getAdmin().createTable(schema(name).build(), new byte[][] {b("m")});
            Table table = other.getTable(name(name));
            table.put(put("a", "f:a@1=1 f:b@2=2 f:c@2=3 g:a@3=4"));
            table.delete(new Delete(A).addColumn(F, b("c"), 2));
            equal("f:a@1=1 f:b@2=2 g:a@3=4", versions(table.get(get("a"))));
            equal(5L, table.incrementColumnValue(b("count"), F, N, 5));
            Object[] results = new Object[4];
            Append append = new Append(A).addColumn(G, A, b("!"));
            table.batch(
                List.of(put("z", "f:a=6"), append, new Delete(b("count")), get("a").addFamily(F)),
                results);
            equal("g:a=4!", cells(results[1]));
            equal("f:a=1 f:b=2", cells(results[3]));
            equal("1 2 4! | 6", values(scan(table, new Scan())));
            equal("1 2 4! | 6", values(scan(table, new Scan().setMaxResultSize(1))));
            equal("1 2 | 4! | 6", values(scan(table, new Scan().setBatch(2))));
          }
          try (AsyncConnection other =
              ConnectionFactory.createAsyncConnection(settings.get()).get()) {
            equal(
                "6 | 1 2 4!",
                values(other.getTable(name(name)).scanAll(new Scan().setReversed(true)).get()));
          }
        });
  }
}
