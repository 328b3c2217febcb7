package muster.spring.discovery;

import java.util.List;

import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Listing;
import muster.registry.v1.InstanceOuterClass.Status;
import muster.registry.v1.RegistryOuterClass.Removal;
import muster.registry.v1.RegistryOuterClass.ServiceUpdate;
import org.junit.jupiter.api.Test;

import org.springframework.cloud.client.ServiceInstance;

import static org.assertj.core.api.Assertions.assertThat;

/** The roster's rules, on a clock that the test moves. */
class RosterTest {

	private long now = -5;

	private final Roster roster = new Roster("shop", () -> this.now);

	@Test
	void aLapsedInstanceIsKeptWhileCallsToItSucceed() {
		list(true, listing("a", 1, Status.STATUS_UP), listing("b", 2, Status.STATUS_UP));
		ServiceInstance busy = this.roster.callable().get(0);
		list(true);
		this.now += Roster.KEPT_NANOS - 1;
		assertThat(ports()).containsExactly(1, 2);
		this.roster.callEnded(busy, true);
		this.now += 1;
		assertThat(ports()).containsExactly(1);
		this.roster.skip(busy);
		assertThat(ports()).isEmpty();
	}

	@Test
	void aCancelOrANewerListingAtTheAddressEndsAnInstanceAtOnce() {
		list(true, listing("a", 1, Status.STATUS_UP), listing("b", 2, Status.STATUS_UP));
		this.roster.apply(ServiceUpdate.newBuilder()
			.addRemovals(Removal.newBuilder().setId("a"))
			.addRemovals(Removal.newBuilder().setId("b").setLapsed(true))
			.build());
		assertThat(ports()).containsExactly(2);
		list(false, listing("c", 2, Status.STATUS_DOWN));
		assertThat(ports()).isEmpty();
	}

	@Test
	void aFailedInstanceIsSkippedForAWhileUnlessAllHaveFailed() {
		list(true, listing("a", 1, Status.STATUS_UP), listing("b", 2, Status.STATUS_UP));
		List<ServiceInstance> both = this.roster.callable();
		assertThat(this.roster.skip(both.get(0))).isTrue();
		this.now += Roster.SKIPPED_NANOS - 1;
		assertThat(ports()).containsExactly(2);
		assertThat(this.roster.skip(both.get(1))).isFalse();
		assertThat(ports()).containsExactly(1, 2);
		this.now += 1;
		assertThat(ports()).containsExactly(1);
	}

	@Test
	void aDrainWaitsForTheCallsToItsOwnInstance() {
		list(true, listing("a", 1, Status.STATUS_UP), listing("b", 2, Status.STATUS_UP));
		List<ServiceInstance> both = this.roster.callable();
		both.forEach(this.roster::callStarted);
		Traffic first = list(false, listing("a", 1, Status.STATUS_DRAINING)).get(0);
		assertThat(first.hasSentAll(this.now)).isFalse();
		this.roster.callEnded(both.get(0), true);
		assertThat(first.hasSentAll(this.now)).isTrue();

		Traffic neverEnding = list(false, listing("b", 2, Status.STATUS_DRAINING)).get(0);
		assertThat(neverEnding.hasSentAll(this.now + Traffic.SENT_NANOS)).isFalse();
		assertThat(neverEnding.hasSentAll(this.now + Traffic.SENT_NANOS + 1)).isTrue();
	}

	@Test
	void aFallbackListDropsOnlyWhatItHasListedItself() {
		list(true, listing("a", 1, Status.STATUS_UP), listing("b", 2, Status.STATUS_UP));
		this.roster.applyFallback(List.of(listing("a", 1, Status.STATUS_UP)));
		assertThat(ports()).containsExactly(1, 2);
		this.roster.applyFallback(List.of());
		assertThat(ports()).containsExactly(2);
	}

	private List<Traffic> list(boolean snapshot, Listing... listings) {
		return this.roster
			.apply(ServiceUpdate.newBuilder().setSnapshot(snapshot).addAllListings(List.of(listings)).build());
	}

	private List<Integer> ports() {
		return this.roster.callable().stream().map(ServiceInstance::getPort).toList();
	}

	private static Listing listing(String id, int port, Status status) {
		return Listing.newBuilder()
			.setInstance(Instance.newBuilder().setId(id).setHost("127.0.0.1").setPort(port).setStatus(status))
			.build();
	}

}
