package muster.spring.loadbalancer;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetSocketAddress;
import java.net.NoRouteToHostException;
import java.net.Socket;
import java.net.SocketTimeoutException;
import java.net.UnknownHostException;
import java.util.Arrays;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.function.Supplier;
import java.util.stream.Stream;

import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

import org.springframework.cloud.client.ServiceInstance;

/**
 * Marks the failure of a call that could not connect to the instance that the balancer
 * picked. It is added to the client's own exception as a suppressed one, which tells the
 * code around the balancer that another instance may be tried.
 */
final class ConnectionRefused extends Exception {

	/** Bounds a call whose balancer does not leave out the instances that have failed. */
	static final int MAX_ATTEMPTS = 10;

	private static final Set<String> SAFE_METHODS = Set.of("GET", "HEAD", "OPTIONS", "TRACE");

	private static final int CHECK_MILLIS = 250;

	private final String host;

	private final int port;

	private ConnectionRefused(ServiceInstance instance) {
		super("Cannot connect to " + instance.getServiceId() + " at " + instance.getHost() + ":" + instance.getPort(),
				null, false, false);
		this.host = instance.getHost();
		this.port = instance.getPort();
	}

	/**
	 * Marks the failure if it is one of connecting, and nothing shows that the request
	 * left before it.
	 */
	static boolean mark(Throwable failure, ServiceInstance instance, String method) {
		boolean unsent = causes(failure).filter(ConnectionRefused::isOfConnecting)
			.anyMatch((cause) -> SAFE_METHODS.contains(method) || !followsARequest(cause));
		if (unsent) {
			failure.addSuppressed(new ConnectionRefused(instance));
		}
		return unsent;
	}

	static boolean couldNotConnect(Throwable failure) {
		return causes(failure).anyMatch(ConnectionRefused::isOfConnecting);
	}

	/** Whether a connection broke. In a gateway it may have been the client's. */
	static boolean connectionBroke(Throwable failure) {
		return causes(failure).anyMatch(IOException.class::isInstance) && !isTimeout(failure);
	}

	static boolean isTimeout(Throwable failure) {
		return causes(failure).anyMatch((cause) -> cause.getClass().getSimpleName().endsWith("TimeoutException"));
	}

	static Optional<ConnectionRefused> in(Throwable failure) {
		return Arrays.stream(failure.getSuppressed())
			.filter(ConnectionRefused.class::isInstance)
			.map(ConnectionRefused.class::cast)
			.findFirst();
	}

	/**
	 * Whether a call that failed in this attempt may go to another instance. It may block
	 * briefly.
	 */
	static boolean allowsFailover(Throwable failure, long attempt) {
		return attempt < MAX_ATTEMPTS && in(failure).filter(ConnectionRefused::stillRefuses).isPresent();
	}

	/** Runs a reactive call, and again for as long as it may go to another instance. */
	static <T> Mono<T> withFailover(Supplier<Mono<T>> call, int attempt) {
		return Mono.defer(call)
			.onErrorResume((failure) -> in(failure).isPresent(),
					(failure) -> Mono.fromCallable(() -> allowsFailover(failure, attempt))
						.subscribeOn(Schedulers.boundedElastic())
						.flatMap((allowed) -> allowed ? withFailover(call, attempt + 1) : Mono.error(failure)));
	}

	/**
	 * The exception does not say who refused. If the instance did not, it took the
	 * request and redirected to a host that did.
	 */
	private boolean stillRefuses() {
		return refuses(this.host, this.port);
	}

	/** Tries to connect, which may block briefly. */
	static boolean refuses(String host, int port) {
		try (Socket socket = new Socket()) {
			socket.connect(new InetSocketAddress(host, port), CHECK_MILLIS);
			return false;
		}
		catch (IOException ex) {
			return true;
		}
	}

	private static boolean isOfConnecting(Throwable cause) {
		return cause instanceof ConnectException || cause instanceof NoRouteToHostException
				|| cause instanceof UnknownHostException
				|| cause.getClass().getSimpleName().endsWith("ConnectTimeoutException")
				|| (cause instanceof SocketTimeoutException
						&& "Connect timed out".equalsIgnoreCase(cause.getMessage()));
	}

	/**
	 * {@code HttpURLConnection} and OkHttp connect again by themselves when a request
	 * gets no response, even a POST.
	 */
	private static boolean followsARequest(Throwable cause) {
		boolean earlierFailure = Arrays.stream(cause.getSuppressed())
			.anyMatch((earlier) -> earlier instanceof IOException && !isOfConnecting(earlier));
		return earlierFailure || Arrays.stream(cause.getStackTrace())
			.anyMatch((frame) -> frame.getMethodName().startsWith("parseHTTP"));
	}

	private static Stream<Throwable> causes(Throwable failure) {
		return Stream.iterate(failure, Objects::nonNull, Throwable::getCause).limit(16);
	}

}
