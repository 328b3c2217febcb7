package muster.spring.net;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Consumer;
import java.util.function.Predicate;
import java.util.stream.Stream;

import org.apache.commons.logging.Log;
import org.apache.commons.logging.LogFactory;
import org.jspecify.annotations.Nullable;

/**
 * Interchangeable servers: those that were configured, and then any that they told of.
 */
public final class Servers implements AutoCloseable {

	private static final Log logger = LogFactory.getLog(Servers.class);

	private final List<Consumer<Mode>> listeners = new CopyOnWriteArrayList<>();

	private final List<Server> configured;

	private volatile List<Server> learnt = List.of();

	private volatile Mode mode = Mode.CONNECTING;

	private @Nullable CompletableFuture<Void> probe;

	/**
	 * Counts the streams that were accepted, so that a slow probe cannot overrule one.
	 */
	private long accepted;

	public Servers(List<Server> configured) {
		this.configured = configured;
	}

	public List<Server> all() {
		return Stream.concat(this.configured.stream(), this.learnt.stream()).toList();
	}

	public Mode mode() {
		return this.mode;
	}

	/** The listener runs on the loop. */
	public void onModeChange(Consumer<Mode> listener) {
		this.listeners.add(listener);
	}

	/**
	 * Takes the nodes that {@code teller} names, leaving out any without TLS if the
	 * teller has it.
	 */
	public void learn(Server teller, List<String> urls, boolean vouched) {
		replaceLearnt(urls.stream()
			.flatMap((url) -> teller.found(url, vouched).stream())
			.filter((node) -> node.isSecure() || !teller.isSecure())
			.toList());
	}

	/** A server that stays in the list keeps its connection. */
	public void replaceLearnt(List<Server> servers) {
		List<Server> next = new ArrayList<>();
		for (Server server : servers) {
			Predicate<Server> isSame = (other) -> other.toString().equals(server.toString());
			if (this.configured.stream().noneMatch(isSame)) {
				next.add(this.learnt.stream()
					.filter(isSame)
					.filter((known) -> known.hasCredentials() == server.hasCredentials())
					.findAny()
					.orElse(server));
			}
		}
		this.learnt.stream().filter((known) -> !next.contains(known)).forEach(Server::disconnect);
		Collections.shuffle(next);
		this.learnt = next;
	}

	void accepted() {
		this.accepted++;
		enter(Mode.MUSTER);
	}

	/**
	 * Finds out why no server takes a stream. The future completes on the loop, once the
	 * mode says so.
	 */
	CompletableFuture<Void> probe(EventLoop loop) {
		if (this.probe == null || this.probe.isDone()) {
			long before = this.accepted;
			this.probe = CompletableFuture.supplyAsync(this::lookTwice, loop::offload).thenAcceptAsync((seen) -> {
				// Spring's own client rides out an outage of its server.
				if (before == this.accepted && (seen != Mode.UNREACHABLE || this.mode != Mode.FALLBACK)) {
					enter(seen);
				}
			}, loop);
		}
		return this.probe;
	}

	/**
	 * A server that stops between the two questions seems to lack gRPC, but only once.
	 */
	private Mode lookTwice() {
		Mode seen = look();
		return (seen == Mode.FALLBACK) ? look() : seen;
	}

	private Mode look() {
		// HTTP is asked first, or a server that starts between the two questions would
		// seem to lack gRPC.
		List<Server> answering = all().stream().filter(Server::answersHttp).toList();
		if (answering.isEmpty()) {
			return Mode.UNREACHABLE;
		}
		return answering.stream().anyMatch(Server::answersGrpc) ? Mode.MUSTER : Mode.FALLBACK;
	}

	private void enter(Mode next) {
		if (next == this.mode) {
			return;
		}
		if (next == Mode.FALLBACK) {
			logger.warn(all() + " answers HTTP and not gRPC, so Spring's own client takes over until it does");
		}
		this.mode = next;
		this.listeners.forEach((listener) -> listener.accept(next));
	}

	@Override
	public void close() {
		all().forEach(Server::disconnect);
	}

}
