import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URLDecoder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;

/**
 * Takes locks with Redisson or Curator when asked to over HTTP.
 *
 * <p>usage: Worker PORT (single | sentinel | cluster | zookeeper) HOST:PORT LEASE_MS
 */
public final class Worker {
  private static final long FOREVER = 3_600_000;

  private final Store store;
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Map<String, Callable<Object>> releases = new ConcurrentHashMap<>();

  private Worker(Store store) {
    this.store = store;
  }

  public static void main(String[] args) throws Exception {
    Worker worker = new Worker(Store.connect(args[1], args[2], Integer.parseInt(args[3])));
    var address = new InetSocketAddress(InetAddress.getLoopbackAddress(), Integer.parseInt(args[0]));
    HttpServer server = HttpServer.create(address, 0);
    server.setExecutor(worker.threads);
    server.createContext("/", worker::serve);
    server.start();
  }

  private void serve(HttpExchange exchange) throws IOException {
    Map<String, String> query = new HashMap<>();
    for (String pair : String.valueOf(exchange.getRequestURI().getRawQuery()).split("&")) {
      String[] parts = pair.split("=", 2);
      query.put(parts[0], URLDecoder.decode(parts[parts.length - 1], StandardCharsets.UTF_8));
    }
    int status = 200;
    Object reply;
    try {
      reply = answer(exchange.getRequestURI().getPath(), query);
    } catch (Exception e) {
      e.printStackTrace();
      status = 500;
      reply = e;
    }
    exchange.sendResponseHeaders(status, 0);
    exchange.getResponseBody().write(String.valueOf(reply).getBytes(StandardCharsets.UTF_8));
    exchange.close();
  }

  private Object answer(String path, Map<String, String> query) throws Exception {
    String recipe = query.get("recipe");
    String name = query.get("name");
    return switch (path) {
      case "/ready" -> "ready";
      case "/acquire" -> acquire(recipe, name, Long.parseLong(query.get("wait")));
      case "/release" -> releases.remove(name).call();
      case "/count" -> count(store.mutex(recipe, name), Path.of(query.get("folder")));
      case "/cycle" ->
          cycle(recipe, Integer.parseInt(query.get("threads")), Long.parseLong(query.get("millis")));
      case "/hand-over" -> handOver(store.mutex(recipe, name), Integer.parseInt(query.get("times")));
      default -> throw new IllegalArgumentException(path);
    };
  }

  /** Returns the token, or null. A Java lock belongs to a thread, so each hold gets its own. */
  private Long acquire(String recipe, String name, long wait) throws Exception {
    Store.Mutex mutex = store.mutex(recipe, name);
    ExecutorService owner = Executors.newSingleThreadExecutor();
    Long token = owner.submit(() -> mutex.acquire().within(wait)).get();
    if (token != null) {
      releases.put(name, () -> owner.submit(() -> release(mutex)).get());
    }
    return token;
  }

  private static void take(Store.Mutex mutex, long wait) throws Exception {
    if (mutex.acquire().within(wait) == null) {
      throw new IllegalStateException("the lock is held");
    }
  }

  private static Object release(Store.Mutex mutex) throws Exception {
    mutex.release().close();
    return null;
  }

  /** Adds to the file "counter" until there is a file "stop". Returns how many times. */
  private static long count(Store.Mutex mutex, Path folder) throws Exception {
    Path counter = folder.resolve("counter");
    long added = 0;
    for (; !Files.exists(folder.resolve("stop")); added++) {
      take(mutex, FOREVER);
      long value = Long.parseLong(Files.readString(counter));
      Thread.sleep(1);
      Files.writeString(counter, Long.toString(value + 1));
      release(mutex);
      Thread.sleep(ThreadLocalRandom.current().nextInt(20));
    }
    return added;
  }

  /** Has each thread take and release a lock of its own for a time. Returns how often in all. */
  private long cycle(String recipe, int count, long millis) throws Exception {
    long end = System.nanoTime() + millis * 1_000_000;
    List<Callable<Long>> loops = new ArrayList<>();
    for (int index = 0; index < count; index++) {
      Store.Mutex mutex = store.mutex(recipe, "/java/" + index);
      loops.add(
          () -> {
            long cycles = 0;
            for (; System.nanoTime() < end; cycles++) {
              take(mutex, 0);
              release(mutex);
            }
            return cycles;
          });
    }
    long cycles = 0;
    for (Future<Long> loop : threads.invokeAll(loops)) {
      cycles += loop.get();
    }
    return cycles;
  }

  /** The median time in nanoseconds from the start of a release until a waiter has the lock. */
  private long handOver(Store.Mutex mutex, int times) throws Exception {
    long[] nanos = new long[times];
    for (int index = 0; index < times; index++) {
      take(mutex, FOREVER);
      Future<Long> granted =
          threads.submit(
              () -> {
                take(mutex, FOREVER);
                long now = System.nanoTime();
                release(mutex);
                return now;
              });
      Thread.sleep(10);
      long released = System.nanoTime();
      release(mutex);
      nanos[index] = granted.get() - released;
    }
    Arrays.sort(nanos);
    return nanos[times / 2];
  }
}
