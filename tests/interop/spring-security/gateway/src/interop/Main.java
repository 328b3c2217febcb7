package interop;

import static org.springframework.security.config.Customizer.withDefaults;

import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.core.env.Environment;
import org.springframework.http.HttpMethod;
import org.springframework.security.authentication.ReactiveAuthenticationManager;
import org.springframework.security.authentication.UserDetailsRepositoryReactiveAuthenticationManager;
import org.springframework.security.config.web.server.ServerHttpSecurity;
import org.springframework.security.core.userdetails.MapReactiveUserDetailsService;
import org.springframework.security.core.userdetails.User;
import org.springframework.security.web.server.SecurityWebFilterChain;

/** Spring Cloud Gateway with Spring Security. The tests restate this chain as access rules. */
@SpringBootApplication
public class Main {
  public static void main(String[] args) {
    SpringApplication.run(Main.class, args);
  }

  @Bean
  SecurityWebFilterChain chain(ServerHttpSecurity http, Environment keys) {
    http.csrf(ServerHttpSecurity.CsrfSpec::disable);
    http.authorizeExchange(
        rules -> {
          rules.pathMatchers("/public/**").permitAll();
          rules.pathMatchers(HttpMethod.POST, "/admin/**").hasAnyAuthority("SCOPE_admin", "ROLE_admin");
          rules.pathMatchers("/closed/**").denyAll();
          rules.pathMatchers("/admin/**", "/api/**", "/service-*/**").authenticated();
        });
    String oauth2 = "spring.security.oauth2.";
    if (keys.containsProperty(oauth2 + "resourceserver.jwt.audiences")) {
      http.oauth2ResourceServer(server -> server.jwt(withDefaults()));
    }
    if (keys.containsProperty(oauth2 + "resourceserver.opaquetoken.introspection-uri")) {
      http.oauth2ResourceServer(server -> server.opaqueToken(withDefaults()));
    }
    if (keys.containsProperty(oauth2 + "client.registration.shop.client-id")) {
      http.oauth2Login(withDefaults());
    }
    if (keys.containsProperty("spring.security.user.password")) {
      http.httpBasic(basic -> basic.authenticationManager(oneUser(keys)));
    }
    return http.build();
  }

  /** Spring Boot leaves its own user out beside a resource server. */
  private static ReactiveAuthenticationManager oneUser(Environment keys) {
    var user =
        User.withUsername(keys.getProperty("spring.security.user.name"))
            .password("{noop}" + keys.getProperty("spring.security.user.password"))
            .roles(keys.getProperty("spring.security.user.roles"));
    return new UserDetailsRepositoryReactiveAuthenticationManager(
        new MapReactiveUserDetailsService(user.build()));
  }
}
