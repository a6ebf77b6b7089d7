import java.io.IOException;
import java.util.List;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.AsyncConnection;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RpcConnectionRegistry;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.ipc.BadAuthException;
import org.apache.hadoop.hbase.security.AccessDeniedException;
import org.apache.hadoop.hbase.security.User;

/**
 * Clients of a server with TLS and access control, in which ines may read and write whales:f.
 *
 * <p>Arguments: the folder of the certificates, and the address of the RPC listener.
 */
final class Secure extends Cells {
  private static final TableName WHALES = TableName.valueOf("whales");
  private static String folder;
  private static String address;

  /** With no certificate if the user is null. A refused connection is not tried for minutes. */
  private static Configuration settings(String user) {
    Configuration settings = HBaseConfiguration.create();
    settings.set("hbase.client.registry.impl", RpcConnectionRegistry.class.getName());
    settings.set("hbase.client.bootstrap.servers", address);
    settings.setInt("hbase.client.retries.number", 2);
    settings.setBoolean("hbase.client.netty.tls.enabled", true);
    settings.set("hbase.rpc.tls.truststore.location", folder + "/ca.pem");
    if (user != null) {
      settings.set("hbase.rpc.tls.keystore.location", folder + "/" + user + ".both.pem");
    }
    return settings;
  }

  private static Connection connect(String user) throws IOException {
    return ConnectionFactory.createConnection(settings(user));
  }

  /** The client's simple authentication then gives the name root. */
  private static Connection claimingRoot(Configuration settings) throws IOException {
    return ConnectionFactory.createConnection(
        settings, User.createUserForTesting(settings, "root", new String[0]));
  }

  private static void isDenied(Action action) {
    fails(AccessDeniedException.class, action);
  }

  private static void isShutOut(Class<? extends IOException> error, Configuration settings)
      throws IOException {
    Put put = put("intruder", "f:a=1");
    fails(error, () -> claimingRoot(settings).getTable(WHALES).put(put));
    equal(false, connect("root").getTable(WHALES).exists(get("intruder")));
  }

  public static void main(String[] arguments) throws Exception {
    folder = arguments[0];
    address = arguments[1];
    check(
        "a user's own family",
        () -> {
          Table table = connect("ines").getTable(WHALES);
          table.put(put("own", "f:a=1"));
          equal(2L, table.incrementColumnValue(b("own"), F, N, 2));
          equal("1", values(scan(table, new Scan(get("own")).addColumn(F, A))));
          AsyncConnection async = ConnectionFactory.createAsyncConnection(settings("ines")).get();
          equal(2L, counter(async.getTable(WHALES).get(get("own")).get()));
        });
    check(
        "through ZooKeeper's calls, over TLS too",
        () -> {
          Configuration settings = settings("ines");
          settings.unset("hbase.client.registry.impl");
          System.setProperty("zookeeper.client.secure", "true");
          System.setProperty(
              "zookeeper.clientCnxnSocket", "org.apache.zookeeper.ClientCnxnSocketNetty");
          System.setProperty("zookeeper.ssl.trustStore.location", folder + "/ca.pem");
          System.setProperty("zookeeper.ssl.keyStore.location", folder + "/ines.both.pem");
          equal(true, ConnectionFactory.createConnection(settings).getAdmin().tableExists(WHALES));
        });
    check(
        "another family",
        () -> {
          connect("root").getTable(WHALES).put(put("mixed", "f:a=open g:a=secret"));
          Table table = connect("ines").getTable(WHALES);
          equal("f:a=open", cells(table.get(get("mixed"))));
          equal("open", values(scan(table, new Scan(get("mixed")))));
          isDenied(() -> table.get(get("mixed").addFamily(G)));
          isDenied(() -> scan(table, new Scan().addFamily(G)));
          isDenied(() -> table.put(put("mixed", "g:a=1")));
          isDenied(() -> table.delete(new Delete(b("mixed"))));
          isDenied(
              () ->
                  table.checkAndMutate(
                      CheckAndMutate.newBuilder(b("mixed"))
                          .ifEquals(G, A, b("secret"))
                          .build(put("mixed", "f:a=guessed"))));
          Object[] results = new Object[2];
          fails(
              IOException.class,
              () -> table.batch(List.of(put("batch", "g:a=1"), put("batch", "f:a=2")), results));
          holds(results[0] instanceof AccessDeniedException, results[0]);
          equal("f:a=2", cells(connect("root").getTable(WHALES).get(get("batch"))));
        });
    check(
        "administration",
        () -> {
          TableDescriptor seals =
              TableDescriptorBuilder.newBuilder(TableName.valueOf("seals"))
                  .setColumnFamily(ColumnFamilyDescriptorBuilder.of(F))
                  .build();
          Admin admin = connect("ines").getAdmin();
          isDenied(() -> admin.createTable(seals));
          isDenied(() -> admin.disableTable(WHALES));
          isDenied(() -> admin.flush(WHALES));
          isDenied(() -> admin.snapshot("taken", WHALES));
          isDenied(() -> admin.balancerSwitch(false, true));
          connect("root").getAdmin().createTable(seals);
          equal(List.of(WHALES), List.of(admin.listTableNames()));
        });
    check(
        "a user without rights, who claims to be root",
        () -> {
          Connection connection = claimingRoot(settings("mallory"));
          isDenied(() -> connection.getTable(WHALES).get(get("own")));
          equal(0, connection.getAdmin().listTableNames().length);
          equal("", keys(scan(connection.getTable(TableName.META_TABLE_NAME), new Scan())));
        });
    check("no certificate", () -> isShutOut(BadAuthException.class, settings(null)));
    check(
        "a certificate from another authority",
        () -> isShutOut(IOException.class, settings("forged")));
    check(
        "no TLS",
        () -> {
          Configuration settings = settings(null);
          settings.setBoolean("hbase.client.netty.tls.enabled", false);
          isShutOut(IOException.class, settings);
        });
    System.exit(runChecks(""));
  }
}
