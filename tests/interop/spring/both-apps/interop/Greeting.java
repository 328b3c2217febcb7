package interop;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.cloud.context.config.annotation.RefreshScope;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RestController;

/** What other services call. */
@RestController
@RefreshScope
public class Greeting {
  private final String text;

  public Greeting(@Value("${greeting:Hello} from ${spring.application.name}") String text) {
    this.text = text;
  }

  @RequestMapping("/hello")
  public String hello() {
    return text;
  }
}
