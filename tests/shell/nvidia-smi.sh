#!/bin/sh
# A stand-in for nvidia-smi. Each line of /etc/stand-in-gpus is "BUS MINOR PRODUCT". The card at the
# bus in /etc/stand-in-lost-gpu has failed, and /etc/stand-in-process names a process on each card.
if [ -e /etc/stand-in-driver-error ]; then
    cat /etc/stand-in-driver-error
    exit 18
fi

# Like the real driver, it makes the device files at its first use after a boot.
while read -r _ minor _; do
    [ -e "/dev/nvidia$minor" ] || mknod -m 666 "/dev/nvidia$minor" c 60 "$minor"
done </etc/stand-in-gpus

lost=$(cat /etc/stand-in-lost-gpu 2>/dev/null)
say_lost() { echo "Unable to determine the device handle for GPU0000:$lost:00.0: Unknown Error"; }

if [ "${1:-} ${2:-}" = '-q -x' ]; then
    # After -i comes one card's address.
    wanted=$(echo "${4:-}" | cut -d: -f2)
    if [ -n "$lost" ] && [ "${wanted:-$lost}" = "$lost" ]; then
        say_lost
        exit 255
    fi
    echo '<?xml version="1.0" ?>'
    echo '<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">'
    echo '<nvidia_smi_log>'
    grep -i "^$wanted" /etc/stand-in-gpus | while read -r bus minor product; do
        echo "<gpu id=\"00000000:$bus:00.0\"><product_name>$product</product_name>"
        echo "<uuid>GPU-stand-in-$bus</uuid><minor_number>$minor</minor_number>"
        echo "<processes><process_name>$(cat /etc/stand-in-process 2>/dev/null)</process_name></processes></gpu>"
    done
    echo '</nvidia_smi_log>'
else
    index=0
    while read -r bus _ product; do
        if [ "$bus" = "$lost" ]; then say_lost; else echo "GPU $index: $product (UUID: GPU-stand-in-$bus)"; fi
        index=$((index + 1))
    done </etc/stand-in-gpus
fi
