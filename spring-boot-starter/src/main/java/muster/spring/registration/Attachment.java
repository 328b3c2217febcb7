package muster.spring.registration;

import java.time.Duration;
import java.util.List;
import java.util.concurrent.CompletableFuture;

import muster.registry.v1.InstanceOuterClass;
import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Stamp;
import muster.registry.v1.RegistryGrpc;
import muster.registry.v1.RegistryOuterClass.AttachRequest;
import muster.registry.v1.RegistryOuterClass.AttachResponse;
import muster.registry.v1.RegistryOuterClass.Detach;
import muster.registry.v1.RegistryOuterClass.Ping;
import muster.registry.v1.RegistryOuterClass.Registration;
import muster.registry.v1.RegistryOuterClass.StartDrain;
import muster.spring.net.EventLoop;
import muster.spring.net.Mode;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;
import org.jspecify.annotations.Nullable;

/** The stream that keeps this instance registered, and on which it drains. */
final class Attachment extends ReconnectingStream<AttachRequest, AttachResponse> {

	/** How long a drain waits for a registry to tell the callers through. */
	private static final Duration WITHOUT_REGISTRY = Duration.ofSeconds(5);

	private final CompletableFuture<Void> drained = new CompletableFuture<>();

	private volatile List<String> waitingFor = List.of("the registry");

	private volatile @Nullable Stamp stamp;

	private @Nullable Instance instance;

	private @Nullable Long drainDeadline;

	private boolean listed;

	Attachment(EventLoop loop, Servers servers) {
		super("registration", RegistryGrpc::getAttachMethod, loop, servers);
		// The first use of a message is slow, and would come between readiness and the
		// first call.
		loop.offload(() -> AttachRequest.newBuilder()
			.setRegister(Registration.newBuilder().setInstance(Instance.newBuilder().putMetadata("", "")))
			.build()
			.toByteArray());
	}

	void register(Instance next) {
		this.loop.execute(() -> {
			if (this.drainDeadline == null && !next.equals(this.instance)) {
				this.instance = next;
				sendInstance();
			}
		});
		start();
	}

	/**
	 * Blocks until every caller has let go of the instance or time is up, deregisters,
	 * and returns the callers that had not.
	 */
	List<String> drainAndDetach(Duration timeout) {
		if (this.stamp != null && mode() != Mode.FALLBACK) {
			long deadline = System.nanoTime() + timeout.toNanos();
			this.loop.execute(() -> {
				this.drainDeadline = deadline;
				this.instance = this.instance.toBuilder().setStatus(InstanceOuterClass.Status.STATUS_DRAINING).build();
				sendDrain();
			});
			Duration first = (timeout.compareTo(WITHOUT_REGISTRY) < 0) ? timeout : WITHOUT_REGISTRY;
			if (!EventLoop.await(this.drained, first) && connected() != null) {
				EventLoop.await(this.drained, Duration.ofNanos(deadline - System.nanoTime()));
			}
		}
		else {
			this.waitingFor = List.of();
		}
		EventLoop.await(end(() -> send(AttachRequest.newBuilder().setDetach(Detach.getDefaultInstance()).build())),
				CLOSE_TIMEOUT);
		return this.waitingFor;
	}

	@Override
	protected void opened() {
		this.listed = false;
		sendInstance();
		if (this.drainDeadline != null) {
			sendDrain();
		}
	}

	@Override
	protected void received(Server server, AttachResponse response) {
		switch (response.getResponseCase()) {
			case ATTACHED -> {
				this.stamp = response.getAttached().getStamp();
				if (!this.listed) {
					this.listed = true;
					com.google.protobuf.Duration interval = response.getAttached().getPingInterval();
					pingEvery(Duration.ofSeconds(interval.getSeconds(), interval.getNanos()),
							AttachRequest.newBuilder().setPing(Ping.getDefaultInstance()).build());
					this.logger.info("Registered " + this.instance.getId() + " at " + server);
				}
			}
			case DRAIN -> {
				this.waitingFor = response.getDrain().getWaitingForList();
				if (response.getDrain().getFinished()) {
					this.drained.complete(null);
				}
			}
			case NODES ->
				this.servers.learn(server, response.getNodes().getUrlsList(), response.getNodes().getVouched());
			default -> {
				// A pong, or a response from a later version of the contract.
			}
		}
	}

	private void sendInstance() {
		Registration.Builder registration = Registration.newBuilder().setInstance(this.instance);
		if (this.stamp != null) {
			registration.setLastStamp(this.stamp);
		}
		send(AttachRequest.newBuilder().setRegister(registration).build());
	}

	private void sendDrain() {
		Duration left = Duration.ofNanos(Math.max(0, this.drainDeadline - System.nanoTime()));
		send(AttachRequest.newBuilder()
			.setDrain(StartDrain.newBuilder()
				.setTimeout(com.google.protobuf.Duration.newBuilder()
					.setSeconds(left.getSeconds())
					.setNanos(left.getNano())))
			.build());
	}

}
