import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.regex.Pattern;
import java.util.stream.Collectors;

/**
 * Independent checks, which run side by side. One run reports every failure.
 *
 * <p>Programs extend it, since Java cannot import from a class that has no package.
 */
class Checks {
  interface Action {
    void run() throws Throwable;
  }

  interface Source<T> {
    T get() throws Throwable;
  }

  private record Check(String name, Action action) {}

  // The client's 15 retries take over two minutes, so an error that it retries fails its check.
  private static final int PATIENCE_SECONDS = 60;

  private static final List<Check> checks = new ArrayList<>();

  static void check(String name, Action action) {
    checks.add(new Check(name, action));
  }

  /** Runs those in whose names the pattern is found, and gives the exit status. */
  static int runChecks(String pattern) throws Exception {
    ExecutorService pool = Executors.newFixedThreadPool(6);
    List<Future<Boolean>> outcomes = new ArrayList<>();
    for (Check check : checks) {
      if (Pattern.compile(pattern).matcher(check.name).find()) {
        outcomes.add(pool.submit(() -> passes(check)));
      }
    }
    int passed = 0;
    for (Future<Boolean> outcome : outcomes) {
      passed += outcome.get() ? 1 : 0;
    }
    System.out.printf("%d of %d checks passed%n", passed, outcomes.size());
    return passed > 0 && passed == outcomes.size() ? 0 : 1;
  }

  private static boolean passes(Check check) throws InterruptedException {
    FutureTask<Void> task = new FutureTask<>(() -> sneak(check.action), null);
    Thread thread = new Thread(task, check.name);
    thread.start();
    try {
      task.get(PATIENCE_SECONDS, TimeUnit.SECONDS);
      return true;
    } catch (ExecutionException failure) {
      Throwable error = failure.getCause();
      System.out.printf(
          "FAILED %s at %s%s%n", check.name, where(error.getStackTrace()), why(error));
    } catch (TimeoutException stuck) {
      System.out.printf("FAILED %s: stuck at %s%n", check.name, where(thread.getStackTrace()));
      thread.interrupt();
    }
    return false;
  }

  @SuppressWarnings("unchecked")
  private static <E extends Throwable> void sneak(Action action) throws E {
    try {
      action.run();
    } catch (Throwable error) {
      throw (E) error;
    }
  }

  /** The lines of these programs, which alone have no package. */
  static String where(StackTraceElement[] stack) {
    return Arrays.stream(stack)
        .filter(it -> !it.getClassName().contains(".") && !it.getClassName().equals("Checks"))
        .map(it -> it.getFileName() + ":" + it.getLineNumber())
        .collect(Collectors.joining(", "));
  }

  static String why(Throwable error) {
    StringBuilder text = new StringBuilder();
    for (Throwable cause = error; cause != null; cause = cause.getCause()) {
      String line = cause.toString().replaceAll("\\s+", " ");
      text.append("\n    ").append(line, 0, Math.min(line.length(), 500));
    }
    return text.toString();
  }

  static void equal(Object expected, Object actual) {
    if (!Objects.deepEquals(expected, actual)) {
      throw new AssertionError("expected <" + expected + "> but got <" + actual + ">");
    }
  }

  static void holds(boolean condition, Object otherwise) {
    if (!condition) {
      throw new AssertionError(otherwise);
    }
  }

  /** Gives what the action throws, or the cause of that, which must be of this class. */
  static <E extends Throwable> E fails(Class<E> expected, Action action) {
    try {
      action.run();
    } catch (Throwable error) {
      for (Throwable cause = error; cause != null; cause = cause.getCause()) {
        if (expected.isInstance(cause)) {
          return expected.cast(cause);
        }
      }
      throw new AssertionError("expected " + expected.getSimpleName(), error);
    }
    throw new AssertionError("expected " + expected.getSimpleName() + " but it succeeded");
  }

  static void mentions(String words, Throwable error) {
    if (!String.valueOf(error.getMessage()).toLowerCase().contains(words.toLowerCase())) {
      throw new AssertionError("expected a mention of " + words, error);
    }
  }

  /** For work that goes on after the call that asks for it has returned. */
  static void eventually(Object expected, Source<?> actual) throws Throwable {
    long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(PATIENCE_SECONDS * 2 / 3);
    while (!Objects.equals(expected, actual.get())) {
      if (System.nanoTime() > deadline) {
        equal(expected, actual.get());
      }
      Thread.sleep(100);
    }
  }

  /** What checks share: made by the first that needs it, so that a failure is only theirs. */
  static <T> Source<T> once(Source<T> source) {
    List<T> made = new ArrayList<>();
    FutureTask<Void> task = new FutureTask<>(() -> sneak(() -> made.add(source.get())), null);
    return () -> {
      task.run();
      task.get();
      return made.get(0);
    };
  }
}
