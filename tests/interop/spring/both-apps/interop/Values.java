package interop;

import java.util.Map;
import java.util.TreeMap;
import org.springframework.core.env.ConfigurableEnvironment;
import org.springframework.core.env.EnumerablePropertySource;
import org.springframework.core.env.PropertySource;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Shows the values that this application ended up with. */
@RestController
public class Values {
  private final ConfigurableEnvironment environment;

  public Values(ConfigurableEnvironment environment) {
    this.environment = environment;
  }

  @GetMapping("/values")
  public Map<String, String> values(@RequestParam String prefix) {
    Map<String, String> values = new TreeMap<>();
    for (PropertySource<?> source : environment.getPropertySources()) {
      if (source instanceof EnumerablePropertySource) {
        for (String key : ((EnumerablePropertySource<?>) source).getPropertyNames()) {
          if (key.startsWith(prefix)) {
            values.put(key, environment.getProperty(key));
          }
        }
      }
    }
    return values;
  }

  @GetMapping("/profiles")
  public String[] profiles() {
    return environment.getActiveProfiles();
  }
}
