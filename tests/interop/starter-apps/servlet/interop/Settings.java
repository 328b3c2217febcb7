package interop;

import jakarta.validation.constraints.Positive;
import java.util.Map;
import org.slf4j.LoggerFactory;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.cloud.context.config.annotation.RefreshScope;
import org.springframework.stereotype.Component;
import org.springframework.validation.annotation.Validated;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Takes configuration in each of Spring's ways, and shows what its beans have. */
@RestController
public class Settings {
  /** Spring binds it again at a refresh. */
  @ConfigurationProperties("limits")
  @Validated
  public static class Limits {
    @Positive private volatile int maxItems = 1;

    public int getMaxItems() {
      return maxItems;
    }

    public void setMaxItems(int maxItems) {
      this.maxItems = maxItems;
    }
  }

  /** Spring never binds it again. */
  @ConfigurationProperties("banner")
  public record Banner(String text) {}

  /** Spring makes it again at a refresh, which some values make fail. */
  @Component
  @RefreshScope
  public static class Greeting {
    private final String text;

    public Greeting(@Value("${greeting:Hello}") String text, @Value("${repeats:1}") int repeats) {
      if (text.startsWith("refuse")) {
        throw new IllegalArgumentException(text);
      }
      this.text = text.repeat(repeats);
    }

    public String text() {
      return text;
    }
  }

  private final Limits limits;
  private final Greeting greeting;

  @Value("${motto:none}")
  private String motto;

  public Settings(Limits limits, Greeting greeting) {
    this.limits = limits;
    this.greeting = greeting;
  }

  @GetMapping("/settings")
  public Map<String, Object> settings() {
    boolean debug = LoggerFactory.getLogger("chatty").isDebugEnabled();
    return Map.of(
        "maxItems", limits.getMaxItems(), "greeting", greeting.text(), "motto", motto, "debug", debug);
  }
}
