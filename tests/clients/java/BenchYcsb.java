import java.io.ByteArrayOutputStream;
import java.lang.reflect.Field;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.htrace.core.HTraceConfiguration;
import org.apache.htrace.core.Tracer;
import site.ycsb.ClientThread;
import site.ycsb.DBFactory;
import site.ycsb.Workload;
import site.ycsb.measurements.Measurements;
import site.ycsb.measurements.exporter.TextMeasurementsExporter;
import site.ycsb.workloads.CoreWorkload;

/**
 * One phase of YCSB, with its own workload, threads and measurements. Its {@code Client} would end
 * the process.
 *
 * <p>Properties beside YCSB's: {@code seconds}, without which the phase is {@code insertcount}
 * inserts, and {@code flushseconds}, the interval at which it has the table flushed.
 */
final class BenchYcsb {
  private static final Tracer TRACER =
      new Tracer.Builder("YCSB").conf(HTraceConfiguration.EMPTY).build();

  private BenchYcsb() {}

  static void run(Bench bench, Admin admin) throws Exception {
    Properties properties = bench.properties;
    // YCSB has no other way to start measuring afresh.
    Field measurements = Measurements.class.getDeclaredField("singleton");
    measurements.setAccessible(true);
    measurements.set(null, null);
    Measurements.setProperties(properties);
    Workload workload = new CoreWorkload();
    workload.init(properties);

    int threads = (int) bench.number("threadcount");
    boolean isLoad = Boolean.parseBoolean(properties.getProperty("load"));
    boolean isTimed = bench.number("seconds") > 0;
    int each = isTimed ? 0 : (int) bench.number("insertcount") / threads;
    double perMillisecond = bench.number("target") / threads / 1000;
    CountDownLatch done = new CountDownLatch(threads);
    ClientThread[] clients = new ClientThread[threads];
    for (int at = 0; at < threads; at++) {
      var binding = DBFactory.newDB("YcsbBinding", properties, TRACER);
      clients[at] =
          new ClientThread(binding, !isLoad, workload, properties, each, perMillisecond, done);
    }

    long started = System.nanoTime();
    double cpuBefore = cpuSeconds();
    Stream.of(clients).forEach(client -> new Thread(client).start());
    Thread churn = new Thread(() -> churn(bench, admin, done));
    churn.start();
    if (isTimed) {
      Thread.sleep((long) (bench.number("seconds") * 1000));
      workload.requestStop();
    }
    done.await();
    Bench.report("Seconds", (System.nanoTime() - started) / 1e9);
    Bench.report("ClientCpuSeconds", cpuSeconds() - cpuBefore);
    churn.join();
    if (isLoad) {
      // So that the processor time of storing the rows counts, however short the phase.
      admin.flush(bench.table);
    }
    Bench.report("Operations", Stream.of(clients).mapToLong(ClientThread::getOpsDone).sum());
    ByteArrayOutputStream figures = new ByteArrayOutputStream();
    try (TextMeasurementsExporter exporter = new TextMeasurementsExporter(figures)) {
      Measurements.getMeasurements().exportMeasurements(exporter);
    }
    System.out.print(figures);
  }

  private static double cpuSeconds() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos() / 1e9;
  }

  /** Each flush adds a file, and the server compacts them as it sees fit. */
  private static void churn(Bench bench, Admin admin, CountDownLatch done) {
    long interval = (long) (bench.number("flushseconds") * 1000);
    try {
      while (interval > 0 && !done.await(interval, TimeUnit.MILLISECONDS)) {
        admin.flush(bench.table);
      }
    } catch (Exception error) {
      error.printStackTrace();
      System.exit(1);
    }
  }
}
