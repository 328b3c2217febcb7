package interop;

import java.net.URI;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.openfeign.FeignClientBuilder;
import org.springframework.context.ApplicationContext;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestBody;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Lets a test make this application find and call others. */
@RestController
public class Calls {
  /** Another service, as Feign sees it. */
  public interface Peer {
    @GetMapping("/hello")
    String get();

    @PostMapping("/hello")
    String post(@RequestBody String body);
  }

  /** The traced HTTP client of this release of Spring. */
  public interface Fetcher {
    String fetch(URI url);
  }

  private static final Logger LOG = LoggerFactory.getLogger(Calls.class);

  private final Map<String, Peer> peers = new ConcurrentHashMap<>();
  private final FeignClientBuilder feign;
  private final DiscoveryClient discovery;
  private final Fetcher fetcher;

  public Calls(ApplicationContext context, DiscoveryClient discovery, Fetcher fetcher) {
    this.feign = new FeignClientBuilder(context);
    this.discovery = discovery;
    this.fetcher = fetcher;
  }

  @GetMapping("/call/{service}")
  public String get(@PathVariable String service) {
    return peer(service).get();
  }

  @PostMapping("/call/{service}")
  public String post(@PathVariable String service, @RequestParam(defaultValue = "-") String body) {
    return peer(service).post(body);
  }

  @GetMapping("/instances/{service}")
  public List<Map<String, Object>> instances(@PathVariable String service) {
    return discovery.getInstances(service).stream()
        .map(
            it ->
                Map.<String, Object>of(
                    "id", it.getInstanceId(),
                    "host", it.getHost(),
                    "port", it.getPort(),
                    "metadata", it.getMetadata()))
        .collect(Collectors.toList());
  }

  @GetMapping("/relay")
  public String relay(@RequestParam URI url) {
    LOG.info("relaying to {}", url);
    return fetcher.fetch(url);
  }

  private Peer peer(String service) {
    return peers.computeIfAbsent(service, name -> feign.forType(Peer.class, name).build());
  }
}
