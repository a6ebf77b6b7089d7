/** A client that is alone on its row, so that it knows what each of its calls must return. */
final class Worker extends Thread {
  /** Makes and checks the calls that bring the row's counter to this count. */
  interface Round {
    void run(String row, long count) throws Throwable;
  }

  private final Round round;
  private volatile long rounds;
  private volatile boolean isOver;
  private volatile Throwable failure;

  Worker(String row, Round round) {
    super(row);
    this.round = round;
  }

  @Override
  public void run() {
    try {
      for (; !isOver; rounds++) {
        round.run(getName(), rounds + 1);
      }
    } catch (Throwable error) {
      failure = error;
    }
  }

  /** Waits for the end of the round that is under way. */
  void finish() throws InterruptedException {
    isOver = true;
    join();
  }

  /** The rounds that are done. It throws if one has failed. */
  long progress() {
    if (failure != null) {
      throw new AssertionError(getName() + " failed after " + rounds, failure);
    }
    return rounds;
  }
}
