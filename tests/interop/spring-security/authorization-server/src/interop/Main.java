package interop;

import java.util.stream.Collectors;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.security.core.GrantedAuthority;
import org.springframework.security.oauth2.server.authorization.token.JwtEncodingContext;
import org.springframework.security.oauth2.server.authorization.token.OAuth2TokenCustomizer;

/** Spring Authorization Server. Its clients and its user come from the test's settings. */
@SpringBootApplication
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  /** Lists the user's roles as groups, as the providers of companies do. */
  @Bean
  OAuth2TokenCustomizer<JwtEncodingContext> groups() {
    return context -> {
      var groups =
          context.getPrincipal().getAuthorities().stream()
              .map(GrantedAuthority::getAuthority)
              .filter(authority -> authority.startsWith("ROLE_"))
              .map(role -> role.substring("ROLE_".length()))
              .collect(Collectors.toList());
      if (!groups.isEmpty()) {
        context.getClaims().claim("groups", groups);
      }
    };
  }
}
