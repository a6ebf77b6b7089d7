import java.util.Arrays;
import java.util.Comparator;
import java.util.Iterator;
import java.util.PriorityQueue;
import java.util.stream.IntStream;
import java.util.stream.LongStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hbase.KeyValue;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptor;
import org.apache.hadoop.hbase.io.hfile.CacheConfig;
import org.apache.hadoop.hbase.io.hfile.HFileContextBuilder;
import org.apache.hadoop.hbase.regionserver.StoreFileWriter;
import org.apache.hadoop.hbase.tool.BulkLoadHFiles;
import org.apache.hadoop.hbase.util.Bytes;
import site.ycsb.RandomByteIterator;
import site.ycsb.Utils;

/**
 * Gives HBase the rows of a YCSB load as one file for each region, as if they had been put and
 * compacted, in much less time. Properties: {@code recordcount}, and a {@code folder}.
 */
final class BenchHFiles {
  private static final byte[][] FIELDS =
      IntStream.range(0, 10).mapToObj(at -> Bytes.toBytes("field" + at)).toArray(byte[][]::new);

  /** Keys of one length, which are in order as text if they are as numbers. */
  private record Run(String first, Iterator<Long> rest) {}

  private BenchHFiles() {}

  static void load(Bench bench, ColumnFamilyDescriptor family) throws Exception {
    Configuration settings = bench.connection.getConfiguration();
    Path folder = new Path(bench.properties.getProperty("folder"));
    FileSystem files = FileSystem.getLocal(settings).getRaw();
    PriorityQueue<Run> runs = keysInOrder((long) bench.number("recordcount"));
    long now = System.currentTimeMillis();
    for (byte[] end : bench.connection.getRegionLocator(bench.table).getEndKeys()) {
      StoreFileWriter writer =
          new StoreFileWriter.Builder(settings, CacheConfig.DISABLED, files)
              .withOutputDir(new Path(folder, family.getNameAsString()))
              .withBloomType(family.getBloomFilterType())
              .withFileContext(
                  new HFileContextBuilder()
                      .withCompression(family.getCompressionType())
                      .withDataBlockEncoding(family.getDataBlockEncoding())
                      .withBlockSize(family.getBlocksize())
                      .build())
              .build();
      String limit = Bytes.toString(end);
      while (!runs.isEmpty() && (limit.isEmpty() || runs.peek().first.compareTo(limit) < 0)) {
        Run run = runs.poll();
        byte[] key = Bytes.toBytes(run.first);
        for (byte[] field : FIELDS) {
          byte[] value = new RandomByteIterator(100).toArray();
          writer.append(new KeyValue(key, Bench.FAMILY, field, now, value));
        }
        offer(runs, run.rest);
      }
      writer.appendMetadata(0, true);
      writer.close();
    }
    BulkLoadHFiles.create(settings).bulkLoad(bench.table, folder);
  }

  private static PriorityQueue<Run> keysInOrder(long count) {
    long[] hashes = LongStream.range(0, count).map(Utils::hash).sorted().toArray();
    PriorityQueue<Run> runs = new PriorityQueue<>(Comparator.comparing(Run::first));
    for (int start = 0, end = 1; end <= hashes.length; end++) {
      if (end == hashes.length || digits(hashes[end]) != digits(hashes[start])) {
        offer(runs, Arrays.stream(hashes, start, end).iterator());
        start = end;
      }
    }
    return runs;
  }

  private static int digits(long number) {
    return Long.toString(number).length();
  }

  private static void offer(PriorityQueue<Run> runs, Iterator<Long> hashes) {
    if (hashes.hasNext()) {
      runs.add(new Run("user" + hashes.next(), hashes));
    }
  }
}
