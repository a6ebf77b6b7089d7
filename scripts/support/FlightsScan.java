import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.*;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * HBase's side of scripts/bench-scan. It loads the flights as `minke import` does and prints the
 * number of cells. Then for each destination on standard input it prints the rows found and the
 * seconds taken.
 */
public class FlightsScan {
    static final TableName TABLE = TableName.valueOf("flights");
    static final byte[] FAMILY = Bytes.toBytes("f");

    public static void main(String[] arguments) throws Exception {
        Configuration settings = HBaseConfiguration.create();
        // Enough to wait out a flush while loading.
        settings.setInt("hbase.client.retries.number", 100);
        try (Connection hbase = ConnectionFactory.createConnection(settings)) {
            Admin admin = hbase.getAdmin();
            admin.createTable(TableDescriptorBuilder.newBuilder(TABLE)
                .setColumnFamily(ColumnFamilyDescriptorBuilder.of(FAMILY))
                .setDurability(Durability.SKIP_WAL)
                .setSplitEnabled(false)
                .build());
            long cells = load(hbase, Path.of(arguments[0]), List.of(arguments[1].split(",")));
            compact(admin);
            System.out.println(cells);
            BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
            for (String destination; (destination = input.readLine()) != null; ) {
                long started = System.nanoTime();
                long rows = count(hbase, destination);
                System.out.println(rows + " " + (System.nanoTime() - started) / 1e9);
            }
        }
    }

    static long load(Connection hbase, Path csv, List<String> keyFields) throws Exception {
        long cells = 0;
        try (BufferedReader lines = Files.newBufferedReader(csv);
             BufferedMutator table = hbase.getBufferedMutator(TABLE)) {
            List<String> names = List.of(lines.readLine().split(","));
            for (String line; (line = lines.readLine()) != null; ) {
                String[] fields = line.split(",");
                Put put = new Put(Bytes.toBytes(keyFields.stream()
                    .map(name -> fields[names.indexOf(name)])
                    .collect(Collectors.joining("|"))));
                for (int at = 0; at < fields.length; at++) {
                    if (!fields[at].equals("NA")) {
                        put.addColumn(FAMILY, Bytes.toBytes(names.get(at)), Bytes.toBytes(fields[at]));
                    }
                }
                cells += put.size();
                table.mutate(put);
            }
        }
        return cells;
    }

    static void compact(Admin admin) throws Exception {
        admin.flush(TABLE);
        admin.majorCompact(TABLE);
        ServerName server = admin.getRegionServers().iterator().next();
        do {
            Thread.sleep(500);
        } while (admin.getCompactionState(TABLE) != CompactionState.NONE
            || admin.getRegionMetrics(server, TABLE).get(0).getStoreFileCount() > 1);
    }

    static long count(Connection hbase, String destination) throws Exception {
        Scan scan = new Scan().setFilter(new SingleColumnValueFilter(
            FAMILY, Bytes.toBytes("dest"), CompareOperator.EQUAL, Bytes.toBytes(destination)));
        long rows = 0;
        try (Table table = hbase.getTable(TABLE); ResultScanner found = table.getScanner(scan)) {
            while (found.next() != null) {
                rows++;
            }
        }
        return rows;
    }
}
