import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * The application whose table scripts/check/hbase-migration moves. It reads lines of a cluster key,
 * a table, a verb and its arguments, parted by tabs, and ends each answer with an empty line.
 */
public final class MigrationClient {
  private MigrationClient() {}

  public static void main(String[] arguments) throws IOException {
    Map<String, Connection> connections = new HashMap<>();
    var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      String[] words = line.split("\t", -1);
      if (!connections.containsKey(words[0])) {
        var settings = HBaseConfiguration.createClusterConf(HBaseConfiguration.create(), words[0]);
        connections.put(words[0], ConnectionFactory.createConnection(settings));
      }
      Connection connection = connections.get(words[0]);
      try (Admin admin = connection.getAdmin(); Table table = connection.getTable(TableName.valueOf(words[1]))) {
        run(admin, table, words[2], Arrays.copyOfRange(words, 3, words.length));
      }
      System.out.println();
    }
    System.exit(0);
  }

  private static void run(Admin admin, Table table, String verb, String[] words) throws IOException {
    byte[][] bytes = Arrays.stream(words).map(Bytes::toBytesBinary).toArray(byte[][]::new);
    switch (verb) {
      case "create" -> {
        var descriptor = TableDescriptorBuilder.newBuilder(table.getName());
        for (int at = 1; at < words.length; at += 2) {
          var family = ColumnFamilyDescriptorBuilder.newBuilder(bytes[at]);
          descriptor.setColumnFamily(family.setMaxVersions(Integer.parseInt(words[at + 1])).build());
        }
        admin.createTable(descriptor.build(), new byte[][] {bytes[0]});
      }
      case "flush" -> admin.flush(table.getName());
      case "put" -> {
        Put put = new Put(bytes[0]);
        for (int at = 1; at < words.length; at += 4) {
          put.addColumn(bytes[at], bytes[at + 1], timestamp(words[at + 2]), bytes[at + 3]);
        }
        table.put(put);
      }
      case "delete" -> {
        Delete delete = new Delete(bytes[0]);
        table.delete(switch (words.length) {
          case 1 -> delete;
          case 2 -> delete.addFamily(bytes[1]);
          case 3 -> delete.addColumns(bytes[1], bytes[2]);
          default -> delete.addColumn(bytes[1], bytes[2], timestamp(words[3]));
        });
      }
      case "cells" -> {
        StringBuilder lines = new StringBuilder();
        try (ResultScanner scanner = table.getScanner(new Scan().readAllVersions())) {
          for (Result result; (result = scanner.next()) != null; ) {
            for (Cell cell : result.rawCells()) {
              lines.append(String.join("\t", Bytes.toStringBinary(result.getRow()),
                  Bytes.toStringBinary(CellUtil.cloneFamily(cell)), Bytes.toStringBinary(CellUtil.cloneQualifier(cell)),
                  Long.toString(cell.getTimestamp()), Bytes.toStringBinary(CellUtil.cloneValue(cell)))).append('\n');
            }
          }
        }
        System.out.print(lines);
      }
      default -> throw new IllegalArgumentException("no verb " + verb);
    }
  }

  private static long timestamp(String word) {
    return word.equals("now") ? HConstants.LATEST_TIMESTAMP : Long.parseLong(word);
  }
}
