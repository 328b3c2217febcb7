package muster.spring.net;

import org.jspecify.annotations.Nullable;

import org.springframework.boot.context.properties.bind.DefaultValue;
import org.springframework.boot.ssl.SslBundle;
import org.springframework.boot.ssl.SslBundleKey;
import org.springframework.boot.ssl.SslStoreBundle;
import org.springframework.boot.ssl.jks.JksSslStoreBundle;
import org.springframework.boot.ssl.jks.JksSslStoreDetails;

/** The keys under {@code eureka.client.tls} or {@code spring.cloud.config.tls}. */
record Tls(boolean enabled, @Nullable String keyStore, @Nullable String keyStoreType,
		@DefaultValue("") String keyStorePassword, @DefaultValue("") String keyPassword, @Nullable String trustStore,
		@Nullable String trustStoreType, @DefaultValue("") String trustStorePassword) {

	/** The configured key and trust stores, or else the JVM's. */
	SslBundle bundle() {
		if (!this.enabled) {
			return SslBundle.systemDefault();
		}
		SslStoreBundle stores = new JksSslStoreBundle(
				new JksSslStoreDetails(this.keyStoreType, null, this.keyStore, this.keyStorePassword),
				new JksSslStoreDetails(this.trustStoreType, null, this.trustStore, this.trustStorePassword));
		return SslBundle.of(stores, SslBundleKey.of(this.keyPassword));
	}

	@Override
	public String toString() {
		return "Tls[enabled=" + this.enabled + "]";
	}

}
