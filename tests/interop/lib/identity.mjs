// An identity provider: it serves its public key, and signs JWTs in the shape of Auth0's access tokens.
import { generateKeyPairSync, sign } from "node:crypto";
import { startServer } from "./servers.mjs";

const encode = (value) => Buffer.from(JSON.stringify(value)).toString("base64url");

export async function startIdentityProvider({ issuer, audience }) {
  const { publicKey, privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const header = { alg: "RS256", kid: "first" };
  const keys = [{ ...publicKey.export({ format: "jwk" }), ...header, use: "sig" }];
  return {
    ...(await startServer((_, response) => response.end(JSON.stringify({ keys })))),
    jwtFor(sub, otherClaims) {
      const exp = Math.floor(Date.now() / 1000) + 3600;
      const claims = { iss: issuer, aud: [audience], sub, exp, scope: "openid profile", ...otherClaims };
      const signed = `${encode(header)}.${encode(claims)}`;
      return `${signed}.${sign("sha256", Buffer.from(signed), privateKey).toString("base64url")}`;
    },
  };
}
