import static java.util.concurrent.TimeUnit.MILLISECONDS;

import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessLock;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.recipes.locks.InterProcessSemaphoreMutex;
import org.apache.curator.retry.RetryForever;
import org.redisson.Redisson;
import org.redisson.api.RFencedLock;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.RedisTimeoutException;
import org.redisson.config.Config;

/** The four Java locks behind one interface, on their default settings but for the lease. */
interface Store {
  interface Acquire {
    /** Returns null if the lock stays held, or else its fencing token, which is 0 if it has none. */
    Long within(long millis) throws Exception;
  }

  record Mutex(Acquire acquire, AutoCloseable release) {}

  Mutex mutex(String recipe, String name);

  static Store connect(String layout, String address, int leaseMillis) throws Exception {
    return layout.equals("zookeeper")
        ? curator(address, leaseMillis)
        : redisson(layout, "redis://" + address, leaseMillis);
  }

  private static Store redisson(String layout, String url, int leaseMillis) {
    Config config = new Config().setLockWatchdogTimeout(leaseMillis);
    switch (layout) {
      case "single" -> config.useSingleServer().setAddress(url);
      case "cluster" -> config.useClusterServers().addNodeAddress(url);
      case "sentinel" ->
          config
              .useSentinelServers()
              .setMasterName("main")
              .setCheckSentinelsList(false)
              .addSentinelAddress(url);
      default -> throw new IllegalArgumentException(layout);
    }
    RedissonClient client = Redisson.create(config);
    return (recipe, name) -> {
      if (recipe.equals("RFencedLock")) {
        RFencedLock lock = client.getFencedLock(name);
        return new Mutex(wait -> tokenWithin(lock, wait), lock::unlock);
      }
      RLock lock = client.getLock(name);
      return new Mutex(wait -> lock.tryLock(wait, MILLISECONDS) ? 0L : null, lock::unlock);
    };
  }

  /** When a short wait ends while Redisson subscribes, a plain lock says no and a fenced one throws. */
  private static Long tokenWithin(RFencedLock lock, long millis) {
    try {
      return lock.tryLockAndGetToken(millis, MILLISECONDS);
    } catch (RedisTimeoutException timeout) {
      return null;
    }
  }

  private static Store curator(String address, int leaseMillis) throws InterruptedException {
    CuratorFramework client =
        CuratorFrameworkFactory.builder()
            .connectString(address)
            .sessionTimeoutMs(leaseMillis)
            .defaultData(new byte[0])
            .retryPolicy(new RetryForever(100))
            .build();
    client.start();
    client.blockUntilConnected();
    return (recipe, name) -> {
      InterProcessLock lock =
          recipe.equals("InterProcessMutex")
              ? new InterProcessMutex(client, name)
              : new InterProcessSemaphoreMutex(client, name);
      return new Mutex(wait -> lock.acquire(wait, MILLISECONDS) ? 0L : null, lock::release);
    };
  }
}
