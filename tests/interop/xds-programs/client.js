// Calls one method again and again, and prints "ok ANSWER" or "failed CODE DETAILS" for each call.
//
// usage: client.js TARGET METHOD

const grpc = require("@grpc/grpc-js");
require("@grpc/grpc-js-xds").register();

const [target, method] = process.argv.slice(2);
const client = new grpc.Client(target, grpc.credentials.createInsecure());
const raw = (bytes) => bytes;

function call() {
  client.makeUnaryRequest(method, raw, raw, Buffer.alloc(0), (error, reply) => {
    // The answer is a short string in field 1, so it follows two bytes.
    console.log(error ? `failed ${error.code} ${JSON.stringify(error.details)}` : `ok ${reply.subarray(2)}`);
    setTimeout(call, 10);
  });
}

call();
