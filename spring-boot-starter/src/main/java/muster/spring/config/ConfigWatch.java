package muster.spring.config;

import java.time.Duration;
import java.util.concurrent.atomic.AtomicReference;

import com.google.protobuf.ByteString;
import io.grpc.Status;
import muster.config.v1.ConfigGrpc;
import muster.config.v1.ConfigOuterClass.Outcome;
import muster.config.v1.ConfigOuterClass.Subscribe;
import muster.config.v1.ConfigOuterClass.WatchRequest;
import muster.config.v1.ConfigOuterClass.WatchResponse;
import muster.config.v1.EnvironmentOuterClass;
import muster.spring.net.EventLoop;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;

/**
 * Follows the application's configuration, and tells the server what became of each
 * version.
 */
final class ConfigWatch extends ReconnectingStream<WatchRequest, WatchResponse> {

	private final ConfigLocation location;

	private final Reloader reloader;

	private final Runnable applyLatest;

	private final AtomicReference<EnvironmentOuterClass.Environment> latest = new AtomicReference<>();

	private String instance;

	private String version;

	private ByteString digest = ByteString.EMPTY;

	private int selector;

	ConfigWatch(EventLoop loop, Servers servers, ConfigLocation location, Reloader reloader, String instance,
			String version) {
		super("configuration", ConfigGrpc::getWatchMethod, loop, servers);
		this.location = location;
		this.reloader = reloader;
		this.instance = instance;
		this.version = version;
		this.applyLatest = loop.coalescing(this::applyLatest);
	}

	/** Has operators see this watcher under its id in the registry. */
	void rename(String id) {
		this.loop.execute(() -> {
			this.instance = id;
			send(WatchRequest.newBuilder().setInstance(id).build());
		});
	}

	void close() {
		this.latest.set(null);
		end(() -> {
		});
		this.loop.execute(this.servers::close);
	}

	/** The server may have to clone its repository first. */
	@Override
	protected Duration openTimeout() {
		return Duration.ofSeconds(30);
	}

	@Override
	protected void opened() {
		send(WatchRequest.newBuilder()
			.setSubscribe(Subscribe.newBuilder()
				.setSelector(this.location.selectors().get(this.selector))
				.setInstance(this.instance)
				.setVersion(this.version)
				.setDigest(this.digest))
			.build());
	}

	@Override
	protected void received(Server server, WatchResponse response) {
		switch (response.getResponseCase()) {
			case ENVIRONMENT -> {
				this.latest.set(response.getEnvironment());
				this.applyLatest.run();
			}
			case UNCHANGED -> answer(Outcome.newBuilder()
				.setVersion(response.getUnchanged().getVersion())
				.addAllRestartKeys(this.reloader.restartKeys()));
			case FAILURE -> this.logger.warn("The configuration cannot be read, so the application keeps its values: "
					+ response.getFailure().getMessage());
			default -> {
				// A response from a later version of the contract.
			}
		}
	}

	@Override
	protected void unavailable(Status status) {
		// Spring's own client may change the values meanwhile.
		this.digest = ByteString.EMPTY;
		if (status.getCode() == Status.Code.NOT_FOUND) {
			this.selector = (this.selector + 1) % this.location.selectors().size();
		}
	}

	private void applyLatest() {
		EnvironmentOuterClass.Environment environment = this.latest.getAndSet(null);
		if (environment == null) {
			return;
		}
		Outcome.Builder outcome = Outcome.newBuilder().setVersion(environment.getVersion());
		try {
			this.reloader.apply(new ConfigImport.Pushed(this.location, environment));
			outcome.addAllRestartKeys(this.reloader.restartKeys());
		}
		catch (RuntimeException ex) {
			outcome.setRejection(RejectedChangeException.of(ex).getMessage());
			this.logger.warn("Rejected the configuration of version '" + environment.getVersion()
					+ "', and kept the earlier values: " + outcome.getRejection());
		}
		this.loop.execute(() -> {
			if (!outcome.hasRejection()) {
				this.version = environment.getVersion();
				this.digest = environment.getDigest();
			}
			answer(outcome);
		});
	}

	private void answer(Outcome.Builder outcome) {
		send(WatchRequest.newBuilder().setOutcome(outcome).build());
	}

}
