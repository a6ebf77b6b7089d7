import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.client.*;
import org.apache.hadoop.hbase.io.TimeRange;
import org.apache.hadoop.hbase.util.Bytes;

/** Operations and answers as text. Two answers agree if their texts are equal. */
final class DifferentialText {
  private static final long STARTED = ManagementFactory.getRuntimeMXBean().getStartTime();

  private DifferentialText() {}

  static String answer(Object answer) {
    if (answer instanceof RetriesExhaustedWithDetailsException several) {
      return several.getCauses().stream().map(DifferentialText::answer).distinct().sorted()
          .collect(Collectors.joining(" and "));
    } else if (answer instanceof Throwable error) {
      return "fails with " + error.getClass().getSimpleName();
    } else if (answer instanceof Result result) {
      return result.getExists() != null ? "exists: " + result.getExists()
          : result.isEmpty() ? "{}" : show(result.getRow()) + cells(Stream.of(result.rawCells()));
    } else if (answer instanceof CheckAndMutateResult checked) {
      return checked.isSuccess() + " " + answer(checked.getResult());
    } else if (answer instanceof Object[] answers) {
      return answer(Arrays.asList(answers));
    } else if (answer instanceof List<?> answers) {
      return answers.stream().map(DifferentialText::answer).toList().toString();
    }
    return answer instanceof boolean[] flags ? Arrays.toString(flags) : String.valueOf(answer);
  }

  /** Without its filter. */
  static String operation(Object operation) {
    String name = operation.getClass().getSimpleName() + " ";
    if (operation instanceof Get get) {
      return name + show(get.getRow()) + selection(new Scan(get));
    } else if (operation instanceof Scan scan) {
      return name + (scan.includeStartRow() ? "[" : "(") + show(scan.getStartRow()) + ", "
          + show(scan.getStopRow()) + (scan.includeStopRow() ? "]" : ")") + selection(scan)
          + (scan.isReversed() ? " reversed" : "") + (scan.getAllowPartialResults() ? " partial" : "")
          + option("limit", scan.getLimit()) + option("caching", scan.getCaching())
          + option("batch", scan.getBatch()) + option("size", scan.getMaxResultSize());
    } else if (operation instanceof Mutation mutation) {
      String rest = mutation.isEmpty() ? " up to " + time(mutation.getTimestamp())
          : cells(mutation.getFamilyCellMap().values().stream().flatMap(List::stream));
      boolean isQuiet = mutation instanceof Increment increment && !increment.isReturnResults()
          || mutation instanceof Append append && !append.isReturnResults();
      return name + show(mutation.getRow()) + rest + (isQuiet ? " without results" : "");
    } else if (operation instanceof RowMutations parts) {
      return name + parts.getMutations().stream().map(DifferentialText::operation).toList();
    }
    CheckAndMutate checked = (CheckAndMutate) operation;
    String test = checked.hasFilter() ? "the filter" : show(checked.getFamily()) + ":"
        + show(checked.getQualifier()) + " " + checked.getCompareOp() + " '" + show(checked.getValue()) + "'";
    return "if " + test + range(checked.getTimeRange()) + " then " + operation(checked.getAction());
  }

  private static String selection(Scan scan) {
    StringBuilder text = new StringBuilder();
    scan.getFamilyMap().forEach((family, qualifiers) -> text.append(" " + show(family)
        + (qualifiers == null ? "" : ":" + qualifiers.stream().map(DifferentialText::show).toList())));
    text.append(range(scan.getTimeRange()));
    scan.getColumnFamilyTimeRange().forEach((family, range) -> text.append(" in " + show(family) + range(range)));
    return text + option("versions", scan.getMaxVersions())
        + option("per-family limit", scan.getMaxResultsPerColumnFamily())
        + option("per-family offset", scan.getRowOffsetPerColumnFamily());
  }

  private static String range(TimeRange range) {
    return range.isAllTime() ? "" : " times [" + range.getMin() + ", " + range.getMax() + ")";
  }

  private static String option(String name, long value) {
    return value > 0 ? " " + name + " " + value : "";
  }

  private static String cells(Stream<Cell> cells) {
    return cells.map(cell -> show(CellUtil.cloneFamily(cell)) + ":" + show(CellUtil.cloneQualifier(cell))
        + "@" + time(cell.getTimestamp())
        + (cell.getType() == Cell.Type.Put ? "=" + show(CellUtil.cloneValue(cell)) : " " + cell.getType()))
        .collect(Collectors.joining(", ", "{", "}"));
  }

  /** Each server stamps by its own reading of the clock, so any time within the run is the same. */
  private static String time(long timestamp) {
    return timestamp == HConstants.LATEST_TIMESTAMP ? "latest"
        : timestamp >= STARTED && timestamp <= System.currentTimeMillis() ? "clock" : Long.toString(timestamp);
  }

  private static String show(byte[] bytes) {
    return Bytes.toStringBinary(bytes);
  }
}
