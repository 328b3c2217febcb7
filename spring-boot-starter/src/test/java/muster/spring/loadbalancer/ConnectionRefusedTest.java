package muster.spring.loadbalancer;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.ConnectException;
import java.net.HttpURLConnection;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.CompletableFuture;

import org.junit.jupiter.api.Test;

import org.springframework.cloud.client.DefaultServiceInstance;
import org.springframework.cloud.client.ServiceInstance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

/** Telling a request that never left from one that may have. */
class ConnectionRefusedTest {

	@Test
	void aPostThatTheJdkSendsAgainByItselfMayHaveRun() throws Exception {
		ServerSocket server = new ServerSocket(0, 1, InetAddress.getLoopbackAddress());
		ServiceInstance instance = new DefaultServiceInstance("a", "shop", "127.0.0.1", server.getLocalPort(), false);
		CompletableFuture<Void> died = CompletableFuture.runAsync(() -> {
			try (Socket connection = server.accept(); server) {
				connection.getInputStream().read();
			}
			catch (IOException ex) {
				throw new UncheckedIOException(ex);
			}
		});
		Throwable afterSending = catchThrowable(() -> post(instance));
		died.join();
		assertThat(afterSending).isInstanceOf(ConnectException.class);
		assertThat(ConnectionRefused.mark(afterSending, instance, "POST")).isFalse();
		assertThat(ConnectionRefused.allowsFailover(afterSending, 1)).isFalse();

		Throwable unsent = catchThrowable(() -> post(instance));
		assertThat(ConnectionRefused.mark(unsent, instance, "POST")).isTrue();
		assertThat(ConnectionRefused.allowsFailover(unsent, 1)).isTrue();
		assertThat(ConnectionRefused.allowsFailover(unsent, ConnectionRefused.MAX_ATTEMPTS)).isFalse();
	}

	private static void post(ServiceInstance instance) throws IOException {
		HttpURLConnection connection = (HttpURLConnection) instance.getUri().toURL().openConnection();
		connection.setRequestMethod("POST");
		connection.getResponseCode();
	}

}
