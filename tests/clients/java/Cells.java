import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.function.Function;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;

/** Cells as text: {@code f:a=x}, or {@code f:a@5=x} with a timestamp. */
class Cells extends Checks {
  static final byte[] F = b("f");
  static final byte[] G = b("g");
  static final byte[] A = b("a");
  static final byte[] N = b("n");

  private static final Pattern CELL = Pattern.compile("(\\w+):([^@=]*)(?:@(\\d+))?=(.*)");

  static byte[] b(String text) {
    return Bytes.toBytesBinary(text);
  }

  static String text(byte[] bytes) {
    return Bytes.toStringBinary(bytes);
  }

  static Put put(String row, String cells) {
    Put put = new Put(b(row));
    for (String cell : cells.split(" ")) {
      Matcher parts = CELL.matcher(cell);
      holds(parts.matches(), cell);
      String stamp = parts.group(3);
      long timestamp = stamp == null ? HConstants.LATEST_TIMESTAMP : Long.parseLong(stamp);
      put.addColumn(b(parts.group(1)), b(parts.group(2)), timestamp, b(parts.group(4)));
    }
    return put;
  }

  static Get get(String row) {
    return new Get(b(row));
  }

  static long counter(Object result) {
    return Bytes.toLong(((Result) result).getValue(F, N));
  }

  static String cells(Object result) {
    return join((Result) result, it -> column(it) + "=" + value(it));
  }

  static String versions(Result result) {
    return join(result, it -> column(it) + "@" + it.getTimestamp() + "=" + value(it));
  }

  static List<Result> scan(Table table, Scan scan) throws IOException {
    List<Result> results = new ArrayList<>();
    try (ResultScanner scanner = table.getScanner(scan)) {
      for (Result result; (result = scanner.next()) != null; ) {
        results.add(result);
      }
    }
    return results;
  }

  static String keys(List<Result> results) {
    return results.stream().map(it -> text(it.getRow())).collect(Collectors.joining(" "));
  }

  /** The values alone, with a bar between rows. */
  static String values(List<Result> results) {
    return results.stream().map(it -> join(it, Cells::value)).collect(Collectors.joining(" | "));
  }

  private static String column(Cell cell) {
    return text(CellUtil.cloneFamily(cell)) + ":" + text(CellUtil.cloneQualifier(cell));
  }

  private static String value(Cell cell) {
    return text(CellUtil.cloneValue(cell));
  }

  private static String join(Result result, Function<Cell, String> show) {
    Cell[] cells = result.isEmpty() ? new Cell[0] : result.rawCells();
    return Arrays.stream(cells).map(show).collect(Collectors.joining(" "));
  }
}
