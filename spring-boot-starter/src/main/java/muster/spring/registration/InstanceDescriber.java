package muster.spring.registration;

import java.util.Map;
import java.util.Optional;

import muster.registry.v1.InstanceOuterClass.Instance;

import org.springframework.util.StringUtils;

/**
 * Describes this instance, with the status that the application has chosen for itself.
 */
@FunctionalInterface
public interface InstanceDescriber {

	/** Returns nothing if the application has no port, or does not want to register. */
	Optional<Instance.Builder> describe();

	/** Fills the fields that Spring keeps in metadata. */
	static Instance.Builder withMetadata(Instance.Builder instance, Map<String, String> metadata) {
		metadata.forEach((key, value) -> {
			if (StringUtils.hasLength(value)) {
				instance.putMetadata(key, value);
			}
		});
		String weight = instance.getMetadataOrDefault("weight", "").trim();
		if (weight.matches("\\d{1,9}")) {
			instance.setWeight(Integer.parseInt(weight));
		}
		return instance.setZone(instance.getMetadataOrDefault("zone", ""))
			.setVersion(instance.getMetadataOrDefault("version", ""));
	}

	/**
	 * With {@code server.port=0}, Spring's default id would be the same for every
	 * instance on a host.
	 */
	static String withRealPort(String id, int port) {
		return id.replaceFirst(":0$", ":" + port);
	}

}
