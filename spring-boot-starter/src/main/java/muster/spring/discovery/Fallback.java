package muster.spring.discovery;

import java.util.List;
import java.util.Optional;

import muster.registry.v1.InstanceOuterClass.Listing;

/** Spring's own discovery client, for a registry that does not speak gRPC. */
public interface Fallback {

	/** A service's instances, or nothing while the client has no list. */
	Optional<List<Listing>> instances(String service);

	/** The services' names, in lower case. */
	List<String> services();

}
