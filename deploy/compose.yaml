# Copy example.env to .env and fill it in. See docs/operating.md.
name: fractal-librarian

services:
  librarian:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    user: ${OWNER:?Set OWNER in .env to your user and group ids}
    environment:
      LIBRARIAN_SERVER_ALLOW_HOSTS: librarian
      TZ: ${TZ:?Set TZ in .env, as it decides the day of a video with a UTC clock}
    ports:
      - 127.0.0.1:8420:8420
    # Roots keep their host paths, so leases and manifests work inside and outside the container.
    # Missing folders are not created, because an empty folder would hide an unplugged drive.
    volumes:
      - type: bind
        source: ${STATE:?Set STATE in .env to a folder on a local disk}
        target: /state
        bind: {create_host_path: false}
      - type: bind
        source: ${SOURCE:?Set SOURCE in .env to the full path of the originals}
        target: ${SOURCE}
        read_only: true
        bind: {create_host_path: false}
      - type: bind
        source: ${DESTINATION:?Set DESTINATION in .env to the full path of the archive}
        target: ${DESTINATION}
        bind: {create_host_path: false}
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    init: true
    restart: unless-stopped
    stop_grace_period: 45s

  open-webui:
    image: ${OPEN_WEBUI_IMAGE:?Set OPEN_WEBUI_IMAGE in .env to the image that its install guide names}
    ports:
      - 127.0.0.1:3000:8080
    volumes:
      - open-webui:/app/backend/data
    extra_hosts: ["host.docker.internal:host-gateway"]
    depends_on: [librarian]
    restart: unless-stopped

volumes:
  open-webui:
