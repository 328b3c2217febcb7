package muster.spring.net;

import java.util.List;
import java.util.Map;

import org.junit.jupiter.api.Test;

import org.springframework.boot.context.properties.bind.Binder;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

/** Which servers are sent credentials. Nothing here connects. */
class ServersTest {

	@Test
	void aLearntNodeGetsCredentialsOnlyIfVouchedForAndNeverWithoutTls() {
		Server teller = server("https://shop:secret@127.0.0.1:1/eureka/");
		Servers servers = new Servers(List.of(teller));
		List<String> urls = List.of("https://127.0.0.1:1", "http://127.0.0.2:1", "https://127.0.0.3:1");
		servers.learn(teller, urls, true);
		assertThat(servers.all()).map(Server::toString).containsExactly("https://127.0.0.1:1", "https://127.0.0.3:1");
		assertThat(servers.all()).map(Server::hasCredentials).containsExactly(true, true);
		servers.learn(teller, urls, false);
		assertThat(servers.all()).map(Server::hasCredentials).containsExactly(true, false);
		assertThat(teller.found("http://127.0.0.2:1", true).orElseThrow().hasCredentials()).isFalse();
	}

	@Test
	void aUrlIsReadAsPeopleWriteItAndNeverShownWithItsPassword() {
		assertThat(server(" HTTP://shop:100%@ss@localhost ")).hasToString("http://localhost:80");
		assertThat(server("https://[::1]:8761/eureka?x=1")).hasToString("https://[::1]:8761");
		assertThatIllegalArgumentException().isThrownBy(() -> server("shop:secret@localhost:8761"))
			.withMessage("'localhost:8761' is not an http:// or https:// URL");
	}

	private static Server server(String url) {
		return Server.of(url, Map.of(), new Binder(List.of()), "tls");
	}

}
